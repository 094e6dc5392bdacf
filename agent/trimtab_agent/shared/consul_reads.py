"""Consul's catalog and health reads. Agent and server both answer them here, from a slice of the catalog."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import msgspec

from trimtab_agent.shared import catalog
from trimtab_agent.shared import consul_selectors as selectors
from trimtab_agent.shared import consul_shapes as shapes
from trimtab_agent.shared.acl import Rights
from trimtab_agent.shared.catalog import ListedNode, ListedService, Slice
from trimtab_agent.shared.durations import parse_duration
from trimtab_agent.shared.filters import EVERYTHING, Filter, Schema, matching, parse_filter
from trimtab_agent.shared.services import STATUSES
from trimtab_agent.shared.text import MAX_NAME, is_one_line
from trimtab_agent.shared.tree import BadInput
from trimtab_agent.shared.unsupported import Query, refuse_parameters, unsupported_parameter

DEFAULT_WAIT = 300.0
LONGEST_WAIT = 600.0


@dataclass(frozen=True)
class Question:
    """What a read asks. The same question on the same slice, with the same rights, has the same answer."""

    route: str
    datacenter: str
    name: str = ""
    tags: frozenset[str] = frozenset()
    node_meta: frozenset[tuple[str, str]] = frozenset()
    passing: bool = False
    filter: Filter = EVERYTHING
    near: str = ""  # a node, in lower case, whose entries come first
    wan: bool = False

    @cached_property
    def topic(self) -> str:
        return _ROUTES[self.route].topic(self)

    def answer(self, whole: Slice, rights: Rights) -> bytes:
        return msgspec.json.encode(_ROUTES[self.route].answer(whole.visible_to([rights]), self))


@dataclass(frozen=True)
class Read:
    question: Question
    index: int = 0  # answer once the topic's index is above this
    wait: float = DEFAULT_WAIT
    consistent: bool = False


def parse_read(path: str, query: Query, datacenter: str, here: str = "") -> Read | None:
    """`path` is what follows /v1/, and `here` the agent's host. Returns None if it is no catalog or health read."""
    section, _, rest = path.partition("/")
    kind, slash, name = rest.partition("/")
    route = f"{section}/{kind}{slash}"
    if route not in _ROUTES:
        return None
    if slash and (not name or len(name) > MAX_NAME or not is_one_line(name)):
        raise BadInput(f"/v1/{route} must be followed by a name of up to {MAX_NAME} characters")
    if route == "health/state/" and name not in ("any", *STATUSES):
        raise BadInput("the state must be any, passing, warning or critical")
    single = dict(query)
    refuse_parameters(query, ("filter", "near", *_ROUTES[route].parameters))
    if single.get("segment", "") not in ("", "_all"):
        raise unsupported_parameter("segment")
    if "stale" in single and "consistent" in single:
        raise BadInput("stale and consistent cannot be used together")
    near = single.get("near", "")
    question = Question(
        route,
        datacenter,
        name,
        tags=frozenset(value.lower() for key, value in query if key == "tag" and value),
        node_meta=frozenset(value.partition(":")[::2] for key, value in query if key == "node-meta" and value),
        passing="passing" in single and parse_flag("passing", single["passing"] or "true"),
        filter=filter_of(query, _ROUTES[route].selectors),
        near=(here if near == "_agent" else near).lower(),
        wan=parse_flag("wan", single.get("wan") or "false"),
    )
    return Read(question, *parse_blocking(query), "consistent" in single)


def parse_blocking(query: Query) -> tuple[int, float]:
    """The index that a read waits to see passed, and for how many seconds."""
    single = dict(query)
    return _index(single.get("index", "")), _wait(single.get("wait", ""))


def filter_of(query: Query, schema: Schema) -> Filter:
    texts = [value for key, value in query if key == "filter" and value]
    if len(texts) > 1:
        raise BadInput('filter is given twice; join the two with "and"')
    return parse_filter(texts[0], schema) if texts else EVERYTHING


def parse_flag(key: str, text: str) -> bool:
    if text.lower() not in ("1", "t", "true", "0", "f", "false"):
        raise BadInput(f"{key} must be true or false")
    return text.lower() in ("1", "t", "true")


def read_headers(index: int, seconds_since_contact: float | None = None) -> dict[str, str]:
    """Give `seconds_since_contact` when the answer is one that the server cannot vouch for."""
    stale = seconds_since_contact is not None
    return {
        "Content-Type": "application/json",
        "X-Consul-Index": str(max(index, 1)),
        "X-Consul-KnownLeader": "false" if stale else "true",
        "X-Consul-LastContact": str(max(0, int((seconds_since_contact or 0) * 1000))),
        **({"X-Trimtab-Stale": "true"} if stale else {}),
    }


def _index(text: str) -> int:
    if text and not (text.isascii() and text.isdigit() and len(text) <= 20):
        raise BadInput("index must be a whole number")
    return int(text or 0)


def _wait(text: str) -> float:
    try:
        return min(parse_duration(text or "0") or DEFAULT_WAIT, LONGEST_WAIT)
    except ValueError as error:
        raise BadInput(f"wait: {error}") from None


def _nodes(visible: Slice, question: Question) -> dict[str, ListedNode]:
    return {name: node for name, node in visible.nodes.items() if question.node_meta.issubset(node.meta.items())}


def _instances(visible: Slice, question: Question) -> Iterable[tuple[ListedNode, ListedService]]:
    nodes = _nodes(visible, question)
    for listed in visible.services:
        if listed.node in nodes and question.tags <= {tag.lower() for tag in listed.service.tags}:
            yield nodes[listed.node], listed


def _nearest_first(question: Question, entries: list[shapes.Json]) -> list[shapes.Json]:
    """Trimtab measures no round trips. All that it knows is that a node is nearest to itself."""

    def is_far(entry: shapes.Json) -> bool:
        node = entry["Node"]
        return (node if isinstance(node, str) else node["Node"]).lower() != question.near

    return sorted(entries, key=is_far) if question.near else entries


def _services_topic(question: Question) -> str:
    """The list of names knows nothing of instances, so narrowing it takes the whole catalog."""
    return catalog.ALL_CHECKS if question.node_meta or question.filter != EVERYTHING else catalog.ALL_SERVICES


def _catalog_services(visible: Slice, question: Question) -> object:
    if question.topic == catalog.ALL_SERVICES:
        return visible.tags
    tags: dict[str, set[str]] = {}
    for entry in _catalog_service(visible, question):
        tags.setdefault(entry["ServiceName"], set()).update(entry["ServiceTags"])
    return {name: sorted(each) for name, each in sorted(tags.items())}


def _catalog_nodes(visible: Slice, question: Question) -> object:
    entries = (shapes.catalog_node(node, question.datacenter) for node in _nodes(visible, question).values())
    return _nearest_first(question, matching(question.filter, entries))


def _members(visible: Slice, question: Question) -> object:
    """Only servers are members of the WAN, and Trimtab's are not listed."""
    agents = (node for node in visible.nodes.values() if not (node.external or question.wan))
    return matching(question.filter, (shapes.member(node, question.datacenter) for node in agents))


def _catalog_service(visible: Slice, question: Question) -> list[shapes.Json]:
    entries = (shapes.flat_service(node, listed, question.datacenter) for node, listed in _instances(visible, question))
    return _nearest_first(question, matching(question.filter, entries))


def _node_services(visible: Slice, question: Question) -> shapes.Json:
    for node in visible.nodes.values():
        services = matching(question.filter, (shapes.catalog_service(node, listed) for listed in visible.services))
        return {"Node": shapes.catalog_node(node, question.datacenter), "Services": services}
    return {"Node": None, "Services": None}


def _catalog_node(visible: Slice, question: Question) -> object:
    found = _node_services(visible, question)
    return found["Node"] and {**found, "Services": {service["ID"]: service for service in found["Services"]}}


def _health_service(visible: Slice, question: Question) -> object:
    entries = (
        shapes.health_entry(node, listed, question.datacenter)
        for node, listed in _instances(visible, question)
        if not question.passing or all(each.check.status == "passing" for each in node.checks + listed.checks)
    )
    return _nearest_first(question, matching(question.filter, entries))


def _of_instances(visible: Slice, question: Question) -> Iterable[shapes.Json]:
    return (check for _, listed in _instances(visible, question) for check in shapes.service_checks(listed))


def _service_checks(visible: Slice, question: Question) -> object:
    return _nearest_first(question, matching(question.filter, _of_instances(visible, question)))


def _all_checks(visible: Slice, question: Question) -> list[shapes.Json]:
    of_nodes = (check for node in _nodes(visible, question).values() for check in shapes.node_checks(node))
    return _nearest_first(question, matching(question.filter, chain(of_nodes, _of_instances(visible, question))))


def _checks_in_state(visible: Slice, question: Question) -> object:
    return [check for check in _all_checks(visible, question) if question.name in ("any", check["Status"])]


def _service_topic(question: Question) -> str:
    return catalog.service_topic(question.name)


def _node_topic(question: Question) -> str:
    return catalog.node_topic(question.name)


@dataclass(frozen=True)
class _Route:
    topic: Callable[[Question], str]
    answer: Callable[[Slice, Question], object]
    selectors: Schema
    parameters: tuple[str, ...] = ("node-meta",)


_ROUTES = {
    "agent/members": _Route(lambda _: catalog.ALL_NODES, _members, selectors.MEMBER, ("segment", "wan")),
    "catalog/services": _Route(_services_topic, _catalog_services, selectors.FLAT_SERVICE),
    "catalog/nodes": _Route(lambda _: catalog.ALL_NODES, _catalog_nodes, selectors.NODE),
    "catalog/service/": _Route(_service_topic, _catalog_service, selectors.FLAT_SERVICE, ("node-meta", "tag")),
    "catalog/node/": _Route(_node_topic, _catalog_node, selectors.SERVICE, ()),
    "catalog/node-services/": _Route(_node_topic, _node_services, selectors.SERVICE, ()),
    "health/service/": _Route(_service_topic, _health_service, selectors.HEALTH_ENTRY, ("node-meta", "tag", "passing")),
    "health/checks/": _Route(_service_topic, _service_checks, selectors.CHECK),
    "health/node/": _Route(_node_topic, _all_checks, selectors.CHECK, ()),
    "health/state/": _Route(lambda _: catalog.ALL_CHECKS, _checks_in_state, selectors.CHECK),
}
