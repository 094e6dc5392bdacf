"""Compares what an agent has with what the catalog lists for its node."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from trimtab_agent.shared import looks
from trimtab_agent.shared.looks import Trouble
from trimtab_agent.shared.services import LIVENESS_CHECK, NODE_MAINTENANCE, SERVICE_MAINTENANCE
from trimtab_agent.watch.shapes import SERVERS_SERVICE, Check, Service
from trimtab_agent.watch.text import shown

CHECK_FIELD = "Check "
# An HTTP check's output begins with its whole URL.
_URL_PASSWORD = re.compile(r"(://[^/:\s]*:)[^/\s]*(?=@)")
_URL_QUERY = re.compile(r"(://[^?\s]*\?)\S*?(?=[\":]*(?:\s|$))")


@dataclass(frozen=True)
class Holdings:
    """One node's services by ID, and its checks, on one side."""

    services: Mapping[str, Service]
    checks: Sequence[Check]


def differences(agent: Holdings, catalog: Holdings) -> list[Trouble]:
    ours, theirs = _statuses(agent.checks), _statuses(catalog.checks)
    found = []
    for service_id in sorted(agent.services.keys() | catalog.services.keys()):
        held, listed = agent.services.get(service_id), catalog.services.get(service_id)
        if held is None and service_id == SERVERS_SERVICE:  # the leader lists it for each server
            continue
        service = held or catalog.services[service_id]
        # With EnableTagOverride the catalog's tags are meant to win.
        with_tags = not (held and listed and held.enable_tag_override)
        on_agent = _described(held, with_tags) | ours.get(service_id, {}) if held else {}
        in_catalog = _described(listed, with_tags) | theirs.get(service_id, {}) if listed else {}
        if on_agent != in_catalog:
            kind = looks.STALE if held and listed else looks.ZOMBIE if held else looks.ORPHAN
            found.append(Trouble(kind, _id(service_id), _id(service.service), "", *_bounded(on_agent, in_catalog)))
    return [*found, *_node_check_differences(ours.get("", {}), theirs.get("", {}))]


def still_there(earlier: Iterable[Trouble], later: Iterable[Trouble]) -> list[Trouble]:
    """The differences in both readings. If the catalog's side has moved between them, syncing works."""
    listed = {trouble.key: trouble.in_catalog for trouble in earlier}
    return [trouble for trouble in later if listed.get(trouble.key) == trouble.in_catalog]


def failing_checks(checks: Sequence[Check]) -> list[Trouble]:
    """Of one node: those that are critical outside maintenance."""
    if any(check.check_id == NODE_MAINTENANCE for check in checks):
        return []
    resting = {check.service_id for check in checks if check.check_id.startswith(SERVICE_MAINTENANCE)}
    return [
        Trouble(
            looks.FAILING,
            _id(check.service_id),
            _id(check.service_name),
            _id(check.check_id),
            note=_without_secrets(check.output),
        )
        for check in checks
        if check.status == "critical" and check.check_id != LIVENESS_CHECK and check.service_id not in resting
    ]


def _without_secrets(output: str) -> str:
    """Viewers and mail get it, and they have no right in Consul."""
    start = output.strip()[: 4 * looks.LONGEST_VALUE]
    return _URL_QUERY.sub(r"\1...", _URL_PASSWORD.sub(r"\1...", start))[: looks.LONGEST_VALUE]


def _node_check_differences(ours: dict[str, str], theirs: dict[str, str]) -> Iterator[Trouble]:
    for name in sorted(ours.keys() | theirs.keys()):
        if ours.get(name) != theirs.get(name):
            on_agent, in_catalog = _bounded(*({name: side[name]} if name in side else {} for side in (ours, theirs)))
            yield Trouble(looks.STALE, "", "", _id(name.removeprefix(CHECK_FIELD)), on_agent, in_catalog)


def _statuses(checks: Iterable[Check]) -> dict[str, dict[str, str]]:
    """By service ID. Output is left out, because Consul lets it lag by minutes."""
    statuses: dict[str, dict[str, str]] = {}
    for check in checks:
        if check.check_id != LIVENESS_CHECK:
            statuses.setdefault(check.service_id, {})[CHECK_FIELD + check.check_id] = check.status
    return statuses


def _described(service: Service, with_tags: bool) -> dict[str, str]:
    meta = sorted((key, value) for key, value in (service.meta or {}).items() if not key.startswith("consul-"))
    fields = {
        "Name": service.service,
        "Address": service.address,
        "Port": str(service.port or ""),
        "Tags": ", ".join(sorted(service.tags or ())) if with_tags else "",
        "Meta": ", ".join(f"{key}={value}" for key, value in meta),
    }
    return {name: value for name, value in fields.items() if value}


def _bounded(*sides: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Small enough to send and store. If fields must go, those that differ stay."""
    left, right = sides
    kept = set(sorted(left | right, key=lambda name: left.get(name) == right.get(name))[: looks.MOST_FIELDS])

    def cut(side: dict[str, str]) -> dict[str, str]:
        return {shown(name): shown(value, looks.LONGEST_VALUE) for name, value in side.items() if name in kept}

    return cut(left), cut(right)


def _id(text: str) -> str:
    return text if len(text) <= looks.LONGEST_ID else shown(text, looks.LONGEST_ID)
