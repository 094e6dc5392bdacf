"""Opens and resolves the findings on a host's runs: failures, missed runs, loops and drift."""

from collections.abc import Iterator

from django.db.models import Count, QuerySet

from apps.agents.models import Host
from apps.environments import observations
from apps.environments.models import Correction, HostConfig, Run
from apps.environments.runs import orders
from apps.findings.actions import open_in, report
from apps.findings.kinds import Kind
from apps.findings.models import Finding
from apps.findings.observations import Deliberate, Observation
from trimtab_agent.shared import runs

DRIFT_RUNS, DRIFT_TIMES = 10, 3
MOST_DRIFT_FINDINGS = 50  # on one host
CACHED_RUNS, BACKLOG = 3, 60


def report_findings(config: HostConfig, how_it_ended: str = "") -> None:
    host = config.host
    observed: list[Observation] = []
    if not host.retired_at:
        observed += [*_about_last_run(config), *_about_last_render(config), *drift(host, _judged(config))]
    report(_scope(config.pk), observed, lambda finding: how_it_ended or _how_it_ended(config, finding))


def may_change_findings(newest: Run) -> bool:
    """Most runs find nothing to do, on a host that has no finding to end."""
    is_uneventful = newest.state == runs.UNCHANGED and not (newest.noop or newest.cached_since or newest.loop)
    return not is_uneventful or bool(open_in([_scope(newest.host_id)]))


def _scope(host_id: int) -> str:
    return f"runs/{host_id}"


def _last_to_render(config: HostConfig) -> Run | None:
    real = Run.objects.own().in_brief().filter(host=config.host_id, noop=False, cached_since=None)
    return real.exclude(trigger=runs.DRIFT_TRIGGER).first()


def _judged(config: HostConfig) -> QuerySet[Run]:
    return Run.objects.own().whole().in_brief().filter(host=config.host_id, pk__gt=config.judged_from)


def _about_last_run(config: HostConfig) -> Iterator[Observation]:
    newest = list(_judged(config)[:CACHED_RUNS])
    last = newest[0] if newest else None
    is_in_noop = False
    if last and last.noop and last.state != runs.FAILED:
        real, is_in_noop = _judged(config).filter(noop=False).first(), orders.orders_of(config).noop
        if not is_in_noop or (real and real.state == runs.FAILED):
            last = real  # a preview has mended nothing
    if last and last.cached_since and (broken := _judged(config).filter(cached_since=None).first()) and broken.error:
        last = broken  # an older catalog that still works has mended nothing
    if config.overdue:
        yield observations.overdue(config.host, last)
    elif last and last.state == runs.FAILED:
        yield observations.failed(config.host, last, is_in_noop, _has_stopped_following(config, last))
    elif last and _gets_no_catalog(newest):
        yield observations.stale(config.host, last)
    if last and last.loop:
        yield observations.looping(config.host, last)


def _has_stopped_following(config: HostConfig, last: Run) -> bool:
    """An agent drops its catalog once it is assigned another rollout, whether or not that compiles."""
    if last.noop or last.resources or not (last.error and last.rollout_id and config.service_lists.exists()):
        return False
    return not Run.objects.own().filter(host=config.host_id, rollout=last.rollout_id, error="").exists()


def _about_last_render(config: HostConfig) -> Iterator[Observation]:
    if not (config.render_order and config.last_run_id):
        return
    last = _last_to_render(config)
    is_render = last and last.trigger == runs.SERVICES_TRIGGER and last.environment == config.host.environment.name
    if last and is_render and last.state == runs.FAILED and config.last_run:
        yield observations.render_failed(config.host, last, config.last_run)


def _gets_no_catalog(newest: list[Run]) -> bool:
    """After a plain outage, reports arrive together. Apart, they show a host that reports but gets no catalog."""
    all_cached = len(newest) == CACHED_RUNS and all(run.cached_since for run in newest)
    return all_cached and (newest[0].heard or 0) - (newest[-1].heard or 0) > BACKLOG


def drift(host: Host, newest_first: QuerySet[Run]) -> Iterator[Observation]:
    applied = newest_first.filter(noop=False, error="").values("pk")[:DRIFT_RUNS]
    put_back = Correction.objects.filter(run__in=applied).values_list("type", "path").annotate(times=Count("pk"))
    for kind, path, times in put_back.filter(times__gte=DRIFT_TIMES).order_by("type", "path")[:MOST_DRIFT_FINDINGS]:
        yield observations.drifting(host, kind, path, times, DRIFT_RUNS)


def _how_it_ended(config: HostConfig, finding: Finding) -> str:
    if config.host.retired_at:
        return Deliberate("Its host was retired.")
    if config.last_run is None:
        return "Its agent no longer runs with --configure."
    if finding.kind == Kind.TEMPLATE_FAILED and config.last_run.state == runs.FAILED:
        last = _last_to_render(config)
        if last and last.state == runs.FAILED:
            return Deliberate("A full run has failed since, and that finding takes over.")
    if finding.kind == Kind.RUN_FAILED and config.last_run.noop:
        return Deliberate("The host is in noop, and its last preview did not fail.")
    return ""
