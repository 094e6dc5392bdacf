import asyncio
from types import SimpleNamespace

import pytest

from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.services import checks
from trimtab_agent.services.aliases import Aliases, NoEvidence
from trimtab_agent.services.checks import CheckRunner
from trimtab_agent.services.registry import Application, HeldCheck
from trimtab_agent.services.store import Store
from trimtab_agent.shared import wire
from trimtab_agent.shared.acl import Rights, Rule
from trimtab_agent.shared.catalog import ListedCheck, ListedNode, ListedService, Slice
from trimtab_agent.shared.definitions import CheckDefinition, Registration
from trimtab_agent.shared.services import Check, Service

NODES, SERVICES = Rule("node", "", True, "read"), Rule("service", "", True, "read")
RIGHTS = {
    "reader": Rights([NODES, SERVICES]),
    "nodes-only": Rights([NODES]),
    "services-only": Rights([SERVICES]),
    "blind": Rights(),
}


def listed(name, status, awaited=False):
    return (ListedCheck(Check(name, name, "tcp", status, "hunter2", awaited=awaited), 1, 1),) if status else ()


class Host:
    """The host "here". It stands in for its own copy of the catalog, which has the node "far" with the service "db"."""

    def __init__(self, folder):
        self.store = Store(DataFolder(folder))
        self.registry, self.changed, self.stale_for = self.store.registry, asyncio.Event(), None
        self.link = SimpleNamespace(identity=SimpleNamespace(host="here"), doubted_since=None)
        self.aliases = Aliases(self.store, self, self.link, "reader")
        self.far_has("passing", "passing")

    def far_has(self, of_node, of_service, awaited=False):
        node = ListedNode("far", "", "", {}, 1, 1, listed("serfHealth", of_node))
        service = ListedService("far", Service("db", "db"), 1, 1, listed("sql", of_service, awaited))
        self.slice = Slice({"far": node}, (service,))

    def age(self):
        return self.stale_for

    async def rights(self, proof):
        return RIGHTS[proof]

    async def read(self, proof, topic, since, fresh):
        return RIGHTS[proof], SimpleNamespace(slice=self.slice if topic.endswith("/far") else Slice())

    def add(self, name, kind="ttl", token="reader", **fields):
        check = CheckDefinition(name, name, kind, name, ttl=3600, **fields)
        self.registry.admit(Application(Registration(Service(name, name), (check,)), token))
        return check

    def judged(self, name="alias", **fields):
        return asyncio.run(self.aliases.result(self.add(name, "alias", **fields)))


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


@pytest.mark.parametrize("node", ["", "HERE"])
def test_a_local_alias_has_the_worst_status_of_the_service_and_the_host(host, node):
    host.add("db", initial="passing")
    assert host.judged(alias_service="db", alias_node=node).status == "passing"

    host.registry.add_check(CheckDefinition("disk", "Disk", "ttl", initial="warning"), "")
    assert host.judged(alias_service="db", alias_node=node).output.endswith('the check "disk" is warning')

    host.registry.set_result("db", "critical", "hunter2")
    status, output, _ = host.judged(alias_service="db", alias_node=node)
    assert (status, "hunter2" in output) == ("critical", False)


def test_a_local_alias_of_what_is_missing_or_not_listed_is_critical(host):
    status, output, _ = host.judged(alias_service="db")
    assert (status, "this host has no service with this ID" in output) == ("critical", True)

    host.add("db", initial="passing")
    host.registry.set_verdict("db", wire.Verdict(wire.ZOMBIE))
    assert "is not in the catalog" in host.judged(alias_service="db").output


def test_a_local_alias_from_the_api_tells_nothing_that_its_token_may_not_read(host):
    missing = host.judged(alias_service="db", token="nodes-only")
    host.add("db", initial="passing")
    assert host.judged(alias_service="db", token="nodes-only") == missing
    assert host.judged(alias_service="db", token="nodes-only", reader="reader").status == "passing"

    host.registry.add_check(CheckDefinition("disk", "Disk", "ttl", initial="warning"), "")
    unnamed = host.judged(alias_service="db", token="services-only")
    assert unnamed[:2] == ("warning", 'Alias of "db": a check of the host is warning')
    assert 'lacks node:read on "here"' in host.judged(alias_node="here", token="services-only").output


def test_a_local_alias_from_a_file_needs_no_right(host):
    host.add("db", initial="passing")
    alias = CheckDefinition("near", "near", "alias", alias_service="db", reader="blind")
    host.registry.put_check(HeldCheck.new(alias, file="/near.hcl"))

    assert asyncio.run(host.aliases.result(alias)).status == "passing"


def test_a_ring_of_aliases_never_passes(host):
    host.add("b", "alias", alias_service="a")
    host.registry.set_result("b", "passing", "")

    for target in ("a", "b"):
        status, output, _ = host.judged("a", alias_service=target)
        assert (status, "leads back" in output) == ("critical", True)


def test_an_alias_does_not_believe_a_check_that_has_not_been_probed(host):
    host.add("db", "tcp", initial="passing")

    with pytest.raises(NoEvidence):
        host.judged(alias_service="db")


def test_an_alias_on_another_node_believes_only_the_bad_news_of_a_check_that_has_not_been_probed(host):
    host.far_has("passing", "passing", awaited=True)
    with pytest.raises(NoEvidence):
        host.judged(alias_node="far", alias_service="db")

    host.far_has("passing", "critical", awaited=True)
    assert host.judged(alias_node="far", alias_service="db").status == "critical"


def test_an_alias_that_is_pointed_elsewhere_loses_its_result(host):
    host.add("alias", "alias", alias_service="db")
    host.registry.set_result("alias", "passing", "")

    host.add("alias", "alias", alias_service="cache")

    assert host.registry.checks["alias"].status == "critical"


@pytest.mark.parametrize(
    ("far", "fields", "status", "words"),
    [
        (("passing", "passing"), {}, "passing", "all checks pass"),
        (("passing", "warning"), {}, "warning", 'the check "sql" is warning'),
        (("critical", "passing"), {}, "critical", 'the check "serfHealth" is critical'),
        (("passing", "critical"), {"alias_service": ""}, "passing", "all checks pass"),
        ((None, None), {}, "critical", "nothing shows that it is well"),
        (("passing", "passing"), {"alias_node": "gone"}, "critical", "no such node"),
        (("passing", "passing"), {"alias_service": "cache"}, "critical", "lists no service with this ID"),
        (("passing", "passing"), {"token": "nodes-only"}, "critical", "lacks service:read"),
        (("passing", "passing"), {"token": "blind"}, "critical", 'lacks node:read on "far"'),
        (("passing", "passing"), {"token": "blind", "reader": "reader"}, "passing", "all checks pass"),
    ],
)
def test_an_alias_on_another_node_passes_only_on_what_its_token_can_see(host, far, fields, status, words):
    host.far_has(*far)

    result = host.judged(**{"alias_node": "far", "alias_service": "db", **fields})

    assert (result.status, words in result.output, "hunter2" in result.output) == (status, True, False)


def test_an_alias_from_a_file_with_no_token_reads_with_the_token_for_files(host):
    alias = CheckDefinition("far", "far", "alias", alias_node="far")
    host.registry.put_check(HeldCheck.new(alias, file="/far.hcl"))

    assert asyncio.run(host.aliases.result(alias)).status == "passing"


@pytest.mark.parametrize("trouble", ["away", "blind"])
def test_an_alias_on_another_node_stops_passing_while_the_server_cannot_vouch(host, monkeypatch, trouble):
    monkeypatch.setattr(checks, "TICK_SECONDS", 0.002)
    host.add("alias", "alias", alias_node="far")

    async def becomes(status):
        async with asyncio.timeout(45):
            while host.registry.checks["alias"].status != status:  # noqa: ASYNC110
                await asyncio.sleep(0.001)

    async def scenario():
        running = asyncio.create_task(CheckRunner(host.store, None, host.aliases, bool).run())
        await becomes("passing")
        host.stale_for, host.link.doubted_since = (1, None) if trouble == "away" else (None, 1)
        await becomes("warning")
        assert host.registry.checks["alias"].awaited
        host.stale_for = host.link.doubted_since = None
        await becomes("passing")
        running.cancel()

    asyncio.run(scenario())
