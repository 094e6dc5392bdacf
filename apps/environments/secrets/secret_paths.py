"""Where each host may hold a secret. An agent knows too, unless it is of release 1 or has lost its records."""

import functools
from collections.abc import Collection, Iterable, Iterator

from django.db.models import QuerySet
from msgspec.structs import replace

from apps.agents.models import Host
from apps.core.changes import writing
from apps.environments.models import HostConfig, Rollout
from apps.environments.revisions.storage import site_of
from trimtab_agent.shared import runs
from trimtab_agent.shared.manifest.site import Match
from trimtab_agent.shared.resources import Resource

WITHHELD = "Its message is withheld, as the resource is sensitive."
IN_BACKUPS = "It was overwritten, but the agent's backups may still hold it."
_NEVER_SECRET = ("ensure", "mode", "owner", "group")  # of a path


def key_of(kind: str, path: str) -> str:
    """SSH keys share one, since their events name a file that only the host can tell from the manifest."""
    return runs.trace_key(kind, "" if kind == "ssh_authorized_key" else path)


@functools.lru_cache(maxsize=256)
def marks_in(revision_id: str) -> tuple[tuple[str, Match], ...]:
    """Each sensitive resource, and the hosts that it is for."""
    declared = site_of(revision_id).declarations if revision_id else ()
    return tuple(
        (key_of(each.resource.type, each.resource.path), each.match) for each in declared if each.resource.sensitive
    )


def sensitive_in(revision_id: str, host: Host) -> set[str]:
    return {key for key, match in marks_in(revision_id) if match.selects(host.name, host.labels)}


def _marked_for(host: Host) -> set[str]:
    """By its environment's newest revision, whether or not that has reached it."""
    newest = Rollout.objects.filter(environment=host.environment_id).values_list("revision", flat=True).first()
    return sensitive_in(newest or "", host)


def hold(config: HostConfig, keys: Iterable[str], environment: str) -> None:
    """Does not save. A former environment's secret stays that one's until it is known to be gone."""
    config.secret_paths |= {key: [environment, ""] for key in set(keys) - _in_place(config)}


def inherit(config: HostConfig) -> None:
    """Within `writing`. A new host may be the retired one of its name, with its files and without its records."""
    retired = HostConfig.objects.filter(host__name=config.host.name, host__retired_at__isnull=False)
    if held := retired.order_by("-host__retired_at").values_list("secret_paths", flat=True).first():
        config.secret_paths = held | config.secret_paths
        config.save(update_fields=["secret_paths"])


def _in_place(config: HostConfig) -> set[str]:
    return {key for key, (_, why) in config.secret_paths.items() if why != IN_BACKUPS}


def of_former_environments(config: HostConfig) -> dict[str, str]:
    return {key: name for key, (name, _) in config.secret_paths.items() if name != config.host.environment.name}


def note_catalog(config: HostConfig, catalog: Iterable[Resource]) -> None:
    """Before it is sent."""
    keys = {key_of(each.type, each.path) for each in catalog if runs.holds_secret(each)}
    if keys - _in_place(config):
        note_held(config.pk, keys, config.host.environment.name)


@writing()
def note_held(host_id: int, keys: Iterable[str], environment: str) -> None:
    for config in HostConfig.objects.filter(pk=host_id).only("secret_paths"):
        hold(config, keys, environment)
        config.save(update_fields=["secret_paths"])


def hidden(event: runs.Event, keys: Collection[str]) -> runs.Event:
    if key_of(event.type, event.path) not in keys:
        return event
    if event.type not in runs.PATH_TYPES:
        message = WITHHELD if event.status == runs.FAILED else event.message if event.status == runs.SKIPPED else ""
        return replace(event, before=None, after=None, diff="", message=message)
    event = replace(event, diff="", message=event.message.partition("\n")[0])  # the rest is a validator's output
    return event if event.property in _NEVER_SECRET else replace(event, before=None, after=None)


def secret_keys(config: HostConfig) -> set[str]:
    return _in_place(config) | _marked_for(config.host)


def cleaned(config: HostConfig, report: runs.RunReport, revision_id: str) -> runs.RunReport:
    """Every agent hides what the revision of its run marks."""
    if not report.events:
        return report
    keys = secret_keys(config) - sensitive_in(revision_id, config.host)
    return replace(report, events=tuple(hidden(event, keys) for event in report.events))


def note_run(config: HostConfig, report: runs.RunReport, revision_id: str) -> None:
    """Does not save."""
    environment = config.host.environment
    if report.noop or report.environment != environment.name:
        return
    for each in report.leftovers:
        if each.environment and (held := config.secret_paths.get(key_of(each.type, each.path))):
            held[1] = each.why
    rewritten = {key_of(each.type, each.path) for each in report.events if revision_id and _is_rewrite(each)}
    if rewritten or report.gone:
        marked = sensitive_in(revision_id, config.host) | _marked_for(config.host)
        gone = rewritten.union(config.secret_paths.keys() & report.gone)
        backed_up = {} if report.left else of_former_environments(config)  # an agent of release 1 removes no backup
        config.secret_paths = {key: held for key, held in config.secret_paths.items() if key not in gone}
        config.secret_paths |= {key: [backed_up[key], IN_BACKUPS] for key in gone & backed_up.keys()}
        hold(config, gone & marked, environment.name)


def _is_rewrite(event: runs.Event) -> bool:
    """A correction puts back what was there, and that may be the secret."""
    is_new = event.status == runs.CHANGED and event.change != runs.CORRECTIVE
    return is_new and event.type in runs.PATH_TYPES and event.property in ("ensure", "content", "target")


def held_on(configs: QuerySet[HostConfig]) -> Iterator[tuple[Host, str, str]]:
    """Each host, key and environment."""
    for config in configs.exclude(secret_paths={}).select_related("host").only("host", "secret_paths"):
        yield from ((config.host, key, environment) for key, (environment, _) in config.secret_paths.items())


def place_of(host: Host, key: str) -> str:
    kind, _, path = key.partition(":")
    return f"{path if kind == runs.PATH else f'{kind} {path}'.strip()} on {host}"
