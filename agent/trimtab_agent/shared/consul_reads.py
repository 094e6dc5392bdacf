"""Consul's catalog and health reads. Agent and server both answer them here, from a slice of the catalog."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec

from trimtab_agent.shared import catalog
from trimtab_agent.shared import consul_shapes as shapes
from trimtab_agent.shared.acl import Rights
from trimtab_agent.shared.catalog import ListedNode, ListedService, Slice
from trimtab_agent.shared.durations import parse_duration
from trimtab_agent.shared.services import STATUSES
from trimtab_agent.shared.text import MAX_NAME, is_one_line, quoted
from trimtab_agent.shared.tree import BadInput

DEFAULT_WAIT = 300.0
LONGEST_WAIT = 600.0
Query = Sequence[tuple[str, str]]
_UNSUPPORTED_PARAMETERS = ("filter", "near", "ns", "partition", "peer")
NO_CATALOG_WRITES = (
    "Permission denied: only a host's own agent writes its part of the catalog. "
    "Use /v1/agent/service/register or /v1/agent/service/deregister on that agent, or evict the service in the console."
)


@dataclass(frozen=True)
class Question:
    """What a read asks. The same question on the same slice, with the same rights, has the same answer."""

    route: str
    name: str = ""
    tags: frozenset[str] = frozenset()
    node_meta: frozenset[tuple[str, str]] = frozenset()
    passing: bool = False

    @cached_property
    def topic(self) -> str:
        return _ROUTES[self.route][0](self.name)

    def answer(self, whole: Slice, rights: Rights) -> bytes:
        return msgspec.json.encode(_ROUTES[self.route][1](whole.visible_to([rights]), self))


@dataclass(frozen=True)
class Read:
    question: Question
    index: int = 0  # answer once the topic's index is above this
    wait: float = DEFAULT_WAIT
    consistent: bool = False


def parse_read(path: str, query: Query) -> Read | None:
    """`path` is what follows /v1/. Returns None if it is no catalog or health read."""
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
    refuse_unsupported(query)
    if "stale" in single and "consistent" in single:
        raise BadInput("stale and consistent cannot be used together")
    question = Question(
        route,
        name,
        tags=frozenset(value.lower() for key, value in query if key == "tag"),
        node_meta=frozenset(value.partition(":")[::2] for key, value in query if key == "node-meta"),
        passing="passing" in single and parse_flag("passing", single["passing"] or "true"),
    )
    return Read(question, _index(single.get("index", "")), _wait(single.get("wait", "")), "consistent" in single)


def refuse_unsupported(query: Query) -> None:
    """A parameter that would narrow the answer must not be ignored."""
    for key, value in query:
        if value and key in _UNSUPPORTED_PARAMETERS:
            raise BadInput(f"the {key} parameter is not supported by Trimtab")
        if value and key == "dc" and value != shapes.DATACENTER:
            raise BadInput(f"dc {quoted(value)} is unknown: Trimtab has one datacenter, {shapes.DATACENTER}")


def parse_flag(key: str, text: str) -> bool:
    if text.lower() not in ("1", "t", "true", "0", "f", "false"):
        raise BadInput(f"{key} must be true or false")
    return text.lower() in ("1", "t", "true")


def read_headers(index: int, seconds_since_contact: float | None = None) -> dict[str, str]:
    """Give `seconds_since_contact` when the answer comes from a copy that the server no longer confirms."""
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


def _catalog_services(visible: Slice, question: Question) -> object:
    if question.node_meta:
        raise BadInput("the node-meta parameter is not supported by Trimtab on catalog/services")
    return visible.tags


def _catalog_nodes(visible: Slice, question: Question) -> object:
    return [shapes.catalog_node(node) for node in _nodes(visible, question).values()]


def _catalog_service(visible: Slice, question: Question) -> object:
    return [shapes.flat_service(node, listed) for node, listed in _instances(visible, question)]


def _catalog_node(visible: Slice, _question: Question) -> object:
    for node in visible.nodes.values():
        services = {listed.service.id: shapes.catalog_service(listed) for listed in visible.services}
        return {"Node": shapes.catalog_node(node), "Services": services}
    return None


def _health_service(visible: Slice, question: Question) -> object:
    return [
        shapes.health_entry(node, listed)
        for node, listed in _instances(visible, question)
        if not question.passing or all(each.check.status == "passing" for each in node.checks + listed.checks)
    ]


def _service_checks(visible: Slice, question: Question) -> list[shapes.Json]:
    return [
        check
        for node, listed in _instances(visible, question)
        for check in shapes.catalog_checks(node.name, listed.checks, listed.service)
    ]


def _all_checks(visible: Slice, question: Question) -> list[shapes.Json]:
    nodes = _nodes(visible, question).values()
    of_nodes = [check for node in nodes for check in shapes.catalog_checks(node.name, node.checks)]
    return of_nodes + _service_checks(visible, question)


def _checks_in_state(visible: Slice, question: Question) -> object:
    return [check for check in _all_checks(visible, question) if question.name in ("any", check["Status"])]


_ROUTES: dict[str, tuple[Callable[[str], str], Callable[[Slice, Question], object]]] = {
    "catalog/services": (lambda _: catalog.ALL_SERVICES, _catalog_services),
    "catalog/nodes": (lambda _: catalog.ALL_NODES, _catalog_nodes),
    "catalog/service/": (catalog.service_topic, _catalog_service),
    "catalog/node/": (catalog.node_topic, _catalog_node),
    "health/service/": (catalog.service_topic, _health_service),
    "health/checks/": (catalog.service_topic, _service_checks),
    "health/node/": (catalog.node_topic, _all_checks),
    "health/state/": (lambda _: catalog.ALL_CHECKS, _checks_in_state),
}
