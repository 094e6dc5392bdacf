"""Masks secrets in what an agent reports, before any of it is stored.

An agent masks only what its own catalog holds, and one of release 1 nothing. The server knows the rest.
"""

import functools
import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple
from uuid import UUID

from msgspec.structs import replace

from apps.core.changes import writing
from apps.core.sql import fetch, one_of
from apps.environments.models import HostConfig, Rule, Secret
from apps.services.sync import Sent
from trimtab_agent.shared import resources, runs, wire
from trimtab_agent.shared.drift import DriftReport
from trimtab_agent.shared.masking import PLUGIN_ERROR, Mask, outcome_only
from trimtab_agent.shared.services import Check, ServiceReport
from trimtab_agent.shared.text import clip_output

_SECRETS = (
    "SELECT host.id, secret.id, CAST(config.secrets AS text), CAST(config.sensitive_services AS text) "
    "FROM agents_host host LEFT JOIN environments_secret secret ON secret.environment_id = host.environment_id "
    "LEFT JOIN environments_hostconfig config ON config.host_id = host.id"
)


class _Hidden(NamedTuple):
    mask: Mask
    services: list[str]


def _hidden_on(host_id: int) -> _Hidden:
    return _hidden_on_each([host_id])[host_id]


def _hidden_on_each(host_ids: Collection[int]) -> dict[int, _Hidden]:
    """Not every environment's secrets, or a host could test guesses at those of another."""
    ids: dict[int, set[str]] = {key: set() for key in host_ids}
    services: dict[int, list[str]] = {}
    for key, secret, given, sensitive in fetch(f"{_SECRETS} WHERE host.id IN {one_of(host_ids)}", *host_ids):
        ids[key].update(json.loads(given or "[]"), [str(UUID(str(secret)))] if secret else ())
        services[key] = json.loads(sensitive or "[]")
    return {key: _Hidden(mask_of(frozenset(each)), services.get(key, [])) for key, each in ids.items()}


@functools.lru_cache(maxsize=64)
def mask_of(ids: frozenset[str]) -> Mask:
    """A row's value never changes, so this is never out of date."""
    return Mask(Secret.objects.filter(pk__in=ids).values_list("value", flat=True))


def note_given(config: HostConfig, secrets: Iterable[Secret], catalog: Iterable[resources.Resource]) -> None:
    """Before the catalog is sent. A service that it drops stays sensitive, since its check may still report."""
    services = [each for each in catalog if isinstance(each, resources.CatalogService)]
    sensitive = {*config.sensitive_services, *(each.path for each in services if each.sensitive)}
    sensitive -= {each.path for each in services if not (each.sensitive or each.absent)}
    given = {*config.secrets, *(str(each.pk) for each in secrets)}
    if (given, sensitive) != (set(config.secrets), set(config.sensitive_services)):
        with writing():
            kept = sorted(map(str, Secret.objects.filter(pk__in=given).values_list("pk", flat=True)))
            HostConfig.objects.filter(pk=config.pk).update(secrets=kept, sensitive_services=sorted(sensitive))


def masked_run(host_id: int, report: runs.RunReport) -> runs.RunReport:
    mask = _hidden_on(host_id).mask
    events = (mask.event(event) for event in report.events)
    return replace(
        report,
        events=tuple(replace(event, message=_plugins_words_apart(event.message)) for event in events),
        error=_plugins_words_apart(mask.message(report.error)),
        warnings=tuple(map(mask, report.warnings)),
        leftovers=tuple(replace(each, why=mask(each.why)) for each in report.leftovers),
    )


def masked_drift(host_id: int, report: DriftReport) -> DriftReport:
    if not (report.differences or report.unknown or report.impaired):
        return report
    mask = _hidden_on(host_id).mask
    differences = (replace(each, events=tuple(map(mask.event, each.events))) for each in report.differences)
    return replace(report, differences=tuple(differences), unknown=mask(report.unknown), impaired=mask(report.impaired))


def _plugins_words_apart(message: str) -> str:
    """As with a command's output, only the first line goes to viewers and into alerts."""
    found = PLUGIN_ERROR.match(message)
    return f"{found[1]}:\n{message[found.end() :]}" if found else message


def masked_syncs(sent: Sequence[Sent]) -> list[Sent]:
    """Changes only what the digests leave out, so agent and server still agree."""
    hosts = {sender.host_id for sender, message in sent if _has_output(message)}
    hidden = _hidden_on_each(hosts) if hosts else {}
    return [
        Sent(sender, _masked_sync(message, *hidden[sender.host_id]) if sender.host_id in hosts else message)
        for sender, message in sent
    ]


def _has_output(message: wire.Sync) -> bool:
    return bool(message.node_checks or message.admissions or any(report.checks for report in message.services))


def _masked_sync(message: wire.Sync, mask: Mask, sensitive: list[str]) -> wire.Sync:
    if not (mask or sensitive):
        return message

    def masked(checks: Iterable[Check]) -> tuple[Check, ...]:
        return tuple(replace(check, output=clip_output(mask(check.output))) for check in checks)

    def service(report: ServiceReport) -> ServiceReport:
        checks: Iterable[Check] = report.checks
        if report.file and report.service.id in sensitive:
            checks = [replace(each, output=outcome_only(each.type, each.output), endpoint="") for each in checks]
        return replace(report, checks=masked(checks))

    return replace(
        message,
        services=tuple(map(service, message.services)),
        admissions=tuple(replace(each, report=service(each.report)) for each in message.admissions),
        node_checks=masked(message.node_checks),
    )


def masked_facts(host_id: int, facts: dict[str, Any]) -> dict[str, Any]:
    """A fact that a rule matches on stays, or a password such as "postgres" would move hosts."""
    mask = _hidden_on(host_id).mask
    if not mask or mask.within(facts) == facts:
        return facts
    deciding = {name for names in Rule.objects.values_list("facts", flat=True) for name in names}

    def masked(value: Any, name: str) -> Any:
        if isinstance(value, dict):
            return {mask(key): masked(item, f"{name}.{key}" if name else key) for key, item in value.items()}
        if isinstance(value, list):
            return [masked(item, name) for item in value]
        return value if name in deciding else mask.within(value)

    return masked(facts, "")
