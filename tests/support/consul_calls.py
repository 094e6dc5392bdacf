"""Seeded calls to Consul's API. A few names come back again and again, so that calls meet each other's effects."""

import random
from dataclasses import dataclass

NODE = "client"
NAMES = ("web", "web-api", "web-beta", "db")
TAGS = ("v1", "v2", "Blue")
# Consul leaves a service's old name and tags on its checks, so only a service that has no checks changes them.
SETTLED = {"web": ("web", ["v2", "v1"]), "web-1": ("web", ["Blue"]), "web-api": ("web-api", ["v1"]), "db": ("db", [])}
CHANGING = "web-2"
CHANGING_NAMES = ("web", "web-beta")  # with the rights of its ID, by which 1.7.3 filters catalog/node
IDS = (*SETTLED, CHANGING)
MAINTAINED = ("web", "db")  # never with replace-existing-checks, which ends maintenance in Consul
STATES = ("passing", "passing", "warning", "critical")
POLICIES = {
    "web-writer": 'service_prefix "web" { policy = "write" }\nnode_prefix "" { policy = "read" }',
    "all-but-api": """service_prefix "" { policy = "write" }\nservice "web-api" { policy = "deny" }
        node_prefix "" { policy = "write" }""",
    "blind-to-nodes": 'service_prefix "" { policy = "read" }',
}
IDENTITY = "db"
CALLERS = (*["admin"] * 7, *POLICIES, IDENTITY, "anonymous")

_CHECK = {"Status": STATES, "ServiceName": NAMES, "CheckID": ("service:web", "disk"), "ServiceTags": list(TAGS)}
_SERVICE = {
    "ID": IDS,
    "Port": (0, 80, 443),
    "Address": ("", "127.0.0.9"),
    "Tags": list(TAGS),
    "Meta": ["team", "build-id"],
    "Meta.team": ("a", "ab", ""),
    'Meta["build-id"]': ("a", "7"),
    "Weights.Passing": (1, 5),
    "TaggedAddresses.lan_ipv4.Port": (0, 80),
    "EnableTagOverride": (True, False),
}
_NODE = {"Node": (NODE, "other"), "Address": ("127.0.0.1",), "TaggedAddresses": ["lan", "other"]}


def _under(prefix, selectors):
    return {prefix + selector: values for selector, values in selectors.items()}


# Each read, with its parameters and its selectors. A list of values marks a selector of a list or a map.
_READS = {
    "agent/services": ((), _SERVICE),
    "agent/service/{id}": ((), None),
    "agent/checks": ((), _CHECK),
    "catalog/services": ((), None),
    "catalog/nodes": (("node-meta",), _NODE),
    "catalog/service/{name}": (("tag", "node-meta"), _under("Service", _SERVICE)),
    f"catalog/node/{NODE}": ((), _SERVICE),
    "health/service/{name}": (
        ("tag", "passing", "node-meta"),
        _under("Service.", _SERVICE) | _under("Checks.", _CHECK) | _under("Node.", _NODE),
    ),
    "health/checks/{name}": (("node-meta",), _CHECK),
    f"health/node/{NODE}": ((), _CHECK),
    "health/state/{state}": (("node-meta",), _CHECK),
}


@dataclass(frozen=True)
class Call:
    caller: str
    method: str
    path: str
    query: tuple = ()
    body: dict | None = None


class Calls(random.Random):
    def write(self):
        service_id, caller = self.choice(IDS), self.choice(CALLERS)
        check_id = self.choice([f"service:{service_id}"] * 3 + [f"service:{service_id}:2", "disk", "extra"])
        maintenance = (("enable", self.choice(("true", "false", "false"))), ("reason", "patching"))
        host_check = {"Name": "disk", **self._check()}
        extra_check = {"Name": "Extra", "ID": "extra", "ServiceID": "web", **self._check()}
        replace = [] if service_id in MAINTAINED else self._maybe([("replace-existing-checks", "true")])
        choices = [
            (8, "service/register", replace, self._service(service_id)),
            (1, f"service/deregister/{service_id}", (), None),
            (1, f"service/maintenance/{self.choice(MAINTAINED)}", maintenance, None),
            (1, "maintenance", maintenance, None),
            (2, "check/register", (), self.choice((host_check, extra_check))),
            (1, f"check/deregister/{check_id}", (), None),
            (3, f"check/{self.choice(('pass', 'warn', 'fail'))}/{check_id}", self._maybe([("note", "é & more")]), None),
            (2, f"check/update/{check_id}", (), {"Status": self.choice((*STATES, "fine")), "Output": "said so"}),
        ]
        ((_, path, query, body),) = self.choices(choices, [weight for weight, *_ in choices])
        return Call(caller, "PUT", f"agent/{path}", tuple(query), body)

    def read(self):
        route = self.choice([*_READS, *["health/service/{name}"] * 4])
        parameters, selectors = _READS[route]
        name, state = self.choice((*NAMES, "WEB", "absent")), self.choice((*STATES, "any"))
        values = {"tag": (*TAGS, "blue"), "passing": ("", "1", "false"), "node-meta": ("rack:7",)}
        query = [
            (key, self.choice(values[key]))
            for key in parameters
            if self.random() < (0.05 if key == "node-meta" else 0.3)
        ]
        if selectors and self.random() < 0.6:
            query.append(("filter", self._filter(selectors, depth=2)))
        return Call(
            self.choice(CALLERS), "GET", route.format(name=name, id=self.choice(IDS), state=state), tuple(query)
        )

    def _maybe(self, items, chance=0.4):
        return [item for item in items if self.random() < chance]

    def _check(self):
        return {"TTL": "1h", **dict(self._maybe([("Status", self.choice(STATES)), ("Notes", "a note")], 0.7))}

    def _service(self, service_id):
        fields = {
            "Port": self.choice((80, 443)),
            "Address": self.choice(("127.0.0.9", "::1", "web.example")),
            "Meta": dict(self._maybe([("team", self.choice(("a", "ab", ""))), ("build-id", "7")], 0.7)),
            "TaggedAddresses": {self.choice(("wan", "lan_ipv4")): {"Address": "192.0.2.7", "Port": 80}},
            "Weights": {"Passing": self.choice((1, 5)), "Warning": self.choice((0, 1))},
            self.choice(("EnableTagOverride", "enable_tag_override")): False,
        }
        name, tags = SETTLED.get(service_id) or (self.choice(CHANGING_NAMES), self.sample(TAGS, self.randint(0, 3)))
        if service_id in SETTLED:
            fields |= self.choice(({"Check": self._check()}, {"Checks": [self._check(), self._check()]}))
        mistakes = [("Port", "80"), ("Meta", {"a b": "c"}), ("Weights", {"Passing": 0}), ("Address", "0.0.0.0")]
        given = dict(self._maybe(fields.items(), 0.7) + self._maybe(mistakes, 0.02))
        return {"ID": service_id, "Name": name, "Tags": tags, **given}

    def _filter(self, selectors, depth):
        if depth and self.random() < 0.5:
            form = self.choice(("{} and {}", "{} or {}", "({} or {})", "not ({})", "not {}"))
            return form.format(self._filter(selectors, depth - 1), self._filter(selectors, depth - 1))
        selector, values = self.choice(list(selectors.items()))
        value = self.choice(values)
        membership = ["{1} in {0}", "{1} not in {0}", "{0} contains {1}", "{0} not contains {1}"]
        if isinstance(values, list):
            forms = [*membership, "{0} is empty", "{0} is not empty"]
        else:
            forms = ["{0} == {1}", "{0} != {1}"] * 2 + (membership if isinstance(value, str) else [])
        literal = self.choice(('"{}"', "`{}`")).format(value) if isinstance(value, str) else str(value).lower()
        return self.choice(forms).format(selector if self.random() > 0.02 else "Unknown", literal)
