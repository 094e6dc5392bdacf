"""One test of a Consul client runs against Trimtab, or against Consul with TRIMTAB_TEST_AGAINST=consul."""

import contextlib
import os

from tests.support.consul import Consul
from tests.support.fleet import READ_ALL, unique

_AGAINST = os.environ.get("TRIMTAB_TEST_AGAINST", "trimtab")
assert _AGAINST in ("trimtab", "consul"), "TRIMTAB_TEST_AGAINST must be trimtab or consul"
AGAINST_CONSUL = _AGAINST == "consul"


def rule(kind, name, policy):
    return f'{kind} "{name}" {{ policy = "{policy}" }}\n'


class _Datacenter:
    def __init__(self, server):
        self.server = server

    def token(self, *rules):
        """The secret of a new token that has these rules and no others."""
        policy = {"Name": unique("policy"), "Rules": "".join(rules)}
        self.server.call("PUT", "acl/policy", json=policy).raise_for_status()
        made = self.server.call("PUT", "acl/token", json={"Policies": [{"Name": policy["Name"]}]})
        return made.raise_for_status().json()["SecretID"]


class _OnTrimtab(_Datacenter):
    def agent(self, dns_port=None):
        if not dns_port:
            return self.server.agent()
        return self.server.agent("--dns", f"127.0.0.1:{dns_port}", env={"TRIMTAB_DNS_TOKEN": self.token(READ_ALL)})


class _OnConsul(_Datacenter):
    def __init__(self, consul):
        super().__init__(consul.server)
        self._consul = consul

    def agent(self, dns_port=None):
        agent = self._consul.new_agent(unique("host"), dns_port=dns_port)
        agent.start()
        return agent


@contextlib.contextmanager
def datacenter_under_test(trimtab, folder):
    """`trimtab()` gives a running server."""
    if AGAINST_CONSUL:
        with Consul(folder / "consul", agent=False) as consul:
            yield _OnConsul(consul)
    else:
        yield _OnTrimtab(trimtab())
