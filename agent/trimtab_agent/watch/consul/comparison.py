"""Compares what an agent has with what the catalog lists for its node."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from trimtab_agent.shared import looks
from trimtab_agent.shared.looks import Trouble
from trimtab_agent.shared.services import LIVENESS_CHECK, NODE_MAINTENANCE, SERVICE_MAINTENANCE
from trimtab_agent.watch.consul.definitions import described
from trimtab_agent.watch.consul.shapes import SERVERS_SERVICE, Check, Service
from trimtab_agent.watch.text import shown

CHECK_FIELD = "Check "
_NODE = ("", "")  # in place of a service's key, for the node's own checks
# An HTTP check's output begins with its whole URL.
_URL_PASSWORD = re.compile(r"(://[^/:\s]*:)[^/\s]*(?=@)")
_URL_QUERY = re.compile(r"(://[^?\s]*\?)\S*?(?=[\":]*(?:\s|$))")


@dataclass(frozen=True)
class Holdings:
    """One node's services by namespace and ID, and its checks, on one side."""

    services: Mapping[tuple[str, str], Service]
    checks: Sequence[Check]

    @property
    def has_namespaces(self) -> bool:
        return any(each.namespace for each in self.services.values()) or any(each.namespace for each in self.checks)


def differences(agent: Holdings, catalog: Holdings) -> list[Trouble]:
    ours, theirs = _statuses(agent.checks), _statuses(catalog.checks)
    found = []
    for key in sorted(agent.services.keys() | catalog.services.keys()):
        held, listed = agent.services.get(key), catalog.services.get(key)
        if held is None and key == ("", SERVERS_SERVICE):  # the leader lists it for each server
            continue
        service = held or catalog.services[key]
        # With EnableTagOverride the catalog's tags are meant to win.
        with_tags = not (held and listed and held.enable_tag_override)
        on_agent = described(held, with_tags=with_tags) | ours.get(key, {}) if held else {}
        in_catalog = described(listed, with_tags=with_tags) | theirs.get(key, {}) if listed else {}
        if on_agent != in_catalog:
            kind = looks.STALE if held and listed else looks.ZOMBIE if held else looks.ORPHAN
            sides = _bounded(on_agent, in_catalog)
            found.append(Trouble(kind, _id(service.id), _id(service.service), "", *sides, namespace=_id(key[0])))
    return [*found, *_node_check_differences(ours.get(_NODE, {}), theirs.get(_NODE, {}))]


def still_there(earlier: Iterable[Trouble], later: Iterable[Trouble]) -> list[Trouble]:
    """The differences in both readings. If the catalog's side has moved between them, syncing works."""
    listed = {trouble.key: trouble.in_catalog for trouble in earlier}
    return [trouble for trouble in later if listed.get(trouble.key) == trouble.in_catalog]


def failing_checks(checks: Sequence[Check]) -> list[Trouble]:
    """Of one node: those that are critical outside maintenance."""
    if any(check.check_id == NODE_MAINTENANCE for check in checks):
        return []
    resting = _in_maintenance(checks)
    return [
        Trouble(
            looks.FAILING,
            _id(check.service_id),
            _id(check.service_name),
            _id(check.check_id),
            note=_without_secrets(check.output),
            namespace=_id(check.service_key[0]),
        )
        for check in checks
        if check.status == "critical" and check.check_id != LIVENESS_CHECK and check.service_key not in resting
    ]


def check_ids(checks: Iterable[Check], suspects: Iterable[str]) -> looks.CheckIds:
    """Given all of one node's checks."""
    ids: dict[str, list[str]] = {name: [] for name in (looks.WHOLE_NODE, *sorted(suspects)[: 4 * looks.MOST_TROUBLES])}
    for check in checks:
        if (owner := looks.scoped(*map(_id, check.service_key))) in ids:
            ids[owner].append(_id(check.check_id))
    return {name: tuple(sorted(each)) for name, each in ids.items()}


def _in_maintenance(checks: Iterable[Check]) -> set[tuple[str, str]]:
    return {check.service_key for check in checks if check.check_id.startswith(SERVICE_MAINTENANCE)}


def is_failed_member(checks: Iterable[Check]) -> bool:
    return any((check.check_id, check.status) == (LIVENESS_CHECK, "critical") for check in checks)


def _without_secrets(output: str) -> str:
    """Viewers and mail get it, and they have no right in Consul."""
    start = output.strip()[: 4 * looks.LONGEST_VALUE]
    return _URL_QUERY.sub(r"\1...", _URL_PASSWORD.sub(r"\1...", start))[: looks.LONGEST_VALUE]


def _node_check_differences(ours: dict[str, str], theirs: dict[str, str]) -> Iterator[Trouble]:
    for name in sorted(ours.keys() | theirs.keys()):
        if ours.get(name) != theirs.get(name):
            on_agent, in_catalog = _bounded(*({name: side[name]} if name in side else {} for side in (ours, theirs)))
            yield Trouble(looks.STALE, "", "", _id(name.removeprefix(CHECK_FIELD)), on_agent, in_catalog)


def _statuses(checks: Iterable[Check]) -> dict[tuple[str, str], dict[str, str]]:
    """By service. Output is left out, because Consul lets it lag by minutes."""
    statuses: dict[tuple[str, str], dict[str, str]] = {}
    for check in checks:
        if check.check_id != LIVENESS_CHECK:
            statuses.setdefault(check.service_key, {})[CHECK_FIELD + check.check_id] = check.status
    return statuses


def _bounded(*sides: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Small enough to send and store. If fields must go, those that differ stay."""
    left, right = sides
    kept = set(sorted(left | right, key=lambda name: left.get(name) == right.get(name))[: looks.MOST_FIELDS])

    def cut(side: dict[str, str]) -> dict[str, str]:
        return {shown(name): shown(value, looks.LONGEST_VALUE) for name, value in side.items() if name in kept}

    return cut(left), cut(right)


def _id(text: str) -> str:
    return text if len(text) <= looks.LONGEST_ID else shown(text, looks.LONGEST_ID)
