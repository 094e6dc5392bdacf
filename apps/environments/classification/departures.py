"""What a host keeps of the environments that it has left."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from apps.agents.models import Host
from apps.environments.models import HostConfig, Rollout, Run, Setup
from apps.environments.revisions.storage import site_of
from apps.environments.secrets import secret_paths
from apps.services.grants import grant
from trimtab_agent.shared import runs
from trimtab_agent.shared.resources import Directory, Resource

NO_WORD = "Its agent has not reported it gone."


@dataclass(frozen=True)
class Unmanaged:
    environment: str
    type: str
    path: str
    sensitive: bool
    why: str


def note_move(config: HostConfig, former_labels: dict[str, str]) -> None:
    """Within `writing`, once the host is in its new environment."""
    host = config.host
    last = Run.objects.own().in_brief().filter(host=host, noop=False).exclude(revision="").first()
    is_back = last is not None and last.environment == host.environment.name
    host.departures.filter(environment=host.environment.name).delete()
    if last and not is_back:
        kept = {"revision_id": last.revision, "labels": former_labels}
        departure = host.departures.get_or_create(environment=last.environment, defaults=kept)[0]
        newest = Rollout.objects.filter(environment__name=last.environment).values_list("revision", flat=True).first()
        marked = {
            key
            for key, match in (*secret_paths.marks_in(last.revision), *secret_paths.marks_in(newest or ""))
            if match.selects(host.name, departure.labels)
        }
        if marked:  # perhaps by a revision that never reached it
            had = _lasting(last.revision, host, departure.labels)
            secret_paths.hold(
                config,
                {key for key in marked.intersection(had) if not isinstance(had[key], Directory)},
                last.environment,
            )
    config.leaving = bool(last and not is_back) or bool(secret_paths.of_former_environments(config))
    config.save(update_fields=["secret_paths", "leaving"])
    if is_back:
        grant(host.pk, config.services)
    elif Setup.of(host.environment).paused and not (config.noop or config.is_paused):
        grant(host.pk, ())  # an agent of release 1 makes no run there that would remove its services


def note_run(config: HostConfig, report: runs.RunReport) -> None:
    """Does not save."""
    if report.left and report.environment == config.host.environment.name:
        config.leaving = config.leaving and not report.rollout and report.counts.get(runs.FAILED, 0) > 0
        if not report.rollout and not report.outage:
            config.services = []


def why_not_left(config: HostConfig) -> str:
    """Why its agent has not yet removed its former environment's secrets and services. Empty once it has."""
    if not config.leaving:
        return ""
    stay = "the sensitive files and services of its former environment stay on it, and so do their backups"
    if config.host.maintenance:
        return f"While the host is in maintenance, {stay}."
    if config.is_paused:
        return f"While the host is paused, {stay}."
    if config.noop or Setup.of(config.host.environment).noop:
        return f"While the host is in noop, {stay}."
    revisions = config.host.departures.values_list("revision", flat=True)
    if not (secret_paths.of_former_environments(config) or any(map(secret_paths.marks_in, revisions))):
        return ""
    return (
        "Its agent has not reported that it removed its former environment's sensitive files and their backups. "
        "An agent of release 1 never removes them."
    )


def unmanaged(config: HostConfig, rollout: Rollout | None) -> list[Unmanaged]:
    """Secrets first. All but those are as the revisions declare them, since no run looks at them any more."""
    host, found = config.host, {}
    for key, environment in secret_paths.of_former_environments(config).items():
        kind, _, path = key.partition(":")
        why = config.secret_paths[key][1] or NO_WORD
        found[key] = Unmanaged(environment, "file" if kind == runs.PATH else kind, path, True, why)
    departures = list(host.departures.order_by("-id"))
    managed = _lasting(rollout.revision_id, host, host.labels) if rollout and departures else {}
    for departure in departures:
        for key, each in _lasting(departure.revision_id, host, departure.labels).items():
            is_gone = runs.holds_secret(each) or key in config.secret_paths  # or else it is listed as a secret
            if key not in managed and not is_gone:
                found.setdefault(key, Unmanaged(departure.environment, each.type, each.path, each.sensitive, ""))
    return sorted(found.values(), key=lambda each: (not each.sensitive, each.environment, each.path, each.type))


def _lasting(revision_id: str, host: Host, labels: Mapping[str, str]) -> dict[str, Resource]:
    """What the revision puts on the host that outlasts it, by `trace_key`."""
    return {runs.trace_key(each.type, each.path): each for each in _declared(revision_id, host, labels)}


def _declared(revision_id: str, host: Host, labels: Mapping[str, str]) -> Iterator[Resource]:
    for each in site_of(revision_id).declarations:
        is_lasting = each.resource.outlasts_catalog and not each.resource.absent
        if is_lasting and each.match.selects(host.name, labels):
            yield each.resource
