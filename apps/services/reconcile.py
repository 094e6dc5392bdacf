"""Compares one host's report with the catalog: judges each service, repairs what may be, and reports the rest."""

from collections import defaultdict
from collections.abc import Collection

from django.utils import timezone

from apps.agents.liveness import Liveness
from apps.agents.models import Agent, Host
from apps.core.changes import current_index, touch, writing
from apps.core.sql import fetch, select
from apps.findings.actions import report as report_findings
from apps.findings.observations import Deliberate
from apps.services import catalog, observations
from apps.services.claims import Claims
from apps.services.models import UNCHECKED, Grant, HostReport, Ruling, Service, Sync, digest_topic, orders_topic
from apps.services.verdicts import judge
from trimtab_agent.shared import wire
from trimtab_agent.shared.services import LIVENESS_CHECK, NODE_MAINTENANCE, Check, Status, host_digest, worst

SILENT_OUTPUT = "The agent has stopped reporting"


@writing()
def reconcile_host(host_id: int) -> None:
    host = Host.objects.select_related("environment").get(pk=host_id)
    if host.retired_at:
        _forget(host)
        return
    agent = host.own_agent()
    if agent is None and host.is_only_watched():
        return  # its services are in another tool's catalog
    report = next(iter(select(HostReport, "host_id = %s", host_id)), None) or HostReport(host=host)
    digest = report.digest
    reconcile(host, agent, report, Claims(host, report), select(Service, "host_id = %s", host_id))
    if report.digest != digest:
        HostReport.objects.filter(host=host).update(digest=report.digest)


def reconcile(
    host: Host,
    agent: Agent | None,
    report: HostReport,
    claims: Claims,
    rows: list[Service],
    only: Collection[str] | None = None,
) -> dict[str, wire.Verdict]:
    """`rows` are all the host's, or those that are left of `only`, when it is known that nothing else has changed.

    One that is not saved yet is saved here, with its verdict, but the report is left for the caller to save.
    Returns the verdicts on all that are out of sync.
    """
    reporter = agent if agent and report.agent_id in (agent.pk, None) else None
    node_checks = (_liveness_check(reporter), *_with_maintenance(host, report.checks()))
    node_status = worst(check.status for check in node_checks)
    for row, claim in claims.of(rows):
        _record(row, judge(claim, vouched_for=reporter is not None), node_status)
        if claim.changed and (claim.authorized or not row.granted):
            row.last_allowed = None
            row.save(update_fields=["last_allowed"])
    Service.objects.bulk_create(row for row in rows if row.pk is None)
    listed = {row.service_id: row.listing() for row in rows if row.granted}
    catalog.list_host(host, str(agent.pk) if agent else "", node_checks, listed, only)
    stored = fetch("SELECT digest, sync FROM services_service WHERE host_id = %s", host.pk)
    _refresh_digest(report, [digest for digest, _ in stored])
    out_of_sync = _out_of_sync([host.pk]) if any(sync != Sync.IN_SYNC for _, sync in stored) else []
    troubled = [row for row in out_of_sync if row.sync != Sync.EVICTED]
    troubled.sort(key=lambda row: (row.name_key, row.service_id))
    report_findings(_scope(host), observations.about_sync(host, report, claims.of(troubled)), observations.how_it_ended)
    return _verdicts(out_of_sync)[host.pk]


def orders_for_each(host_ids: Collection[int]) -> dict[int, wire.ServiceOrders]:
    index, verdicts = current_index(), _verdicts(_out_of_sync(host_ids))
    reports = dict.fromkeys(host_ids, HostReport()) | HostReport.objects.in_bulk(host_ids)
    return {key: wire.ServiceOrders(each.seq, index, verdicts[key], each.reload_order) for key, each in reports.items()}


def _out_of_sync(host_ids: Collection[int]) -> list[Service]:
    return list(Service.objects.filter(host__in=host_ids).exclude(sync=Sync.IN_SYNC).order_by())


def _verdicts(rows: list[Service]) -> dict[int, dict[str, wire.Verdict]]:
    by_host: dict[int, dict[str, wire.Verdict]] = defaultdict(dict)
    for row in rows:
        by_host[row.host_id][row.service_id] = wire.Verdict(row.sync, row.reason)
    return by_host


def _record(row: Service, verdict: wire.Verdict, node_status: Status) -> None:
    granted = verdict.sync not in wire.UNLISTED
    status = worst([node_status, *(check.status for check in row.report().checks)]) if granted else UNCHECKED
    if (row.sync, row.reason, row.granted, row.status) == (verdict.sync, verdict.reason, granted, status):
        return
    if (row.sync or wire.IN_SYNC, row.reason) != (verdict.sync, verdict.reason):
        row.sync_since, row.sync_index = timezone.now(), touch(orders_topic(row.host_id))
    row.sync, row.reason, row.granted, row.status = verdict.sync, verdict.reason, granted, status
    if row.pk:
        row.save(update_fields=["sync", "reason", "granted", "status", "sync_since", "sync_index"])


def _liveness_check(agent: Agent | None) -> Check:
    results: dict[str | None, tuple[Status, str]] = {
        Liveness.ALIVE: ("passing", "Agent alive and reachable"),
        Liveness.UNVERIFIED: (
            "passing",
            "Unverified: much of the fleet fell silent at once, so the last health stands",
        ),
        Liveness.SILENT: ("critical", SILENT_OUTPUT),
        None: ("critical", "The agent that reported on this host is revoked"),
    }
    return Check(LIVENESS_CHECK, "Agent liveness", "", *results[agent.liveness if agent else None])


def _with_maintenance(host: Host, reported: tuple[Check, ...]) -> tuple[Check, ...]:
    """It is the check that an agent's own node maintenance makes, so every reader of the catalog knows it already."""
    if (maintenance := host.maintenance) is None:
        return reported
    output, notes = f"In maintenance {maintenance.term}", maintenance.reason
    check = Check(NODE_MAINTENANCE, "Node Maintenance Mode", "maintenance", "critical", output, notes)
    return (*(each for each in reported if each.id != NODE_MAINTENANCE), check)


def _refresh_digest(report: HostReport, digests: list[str]) -> None:
    """Worked out from the rows, so that a row lost here shows as a mismatch and brings a full report."""
    digest = host_digest(digests, report.checks(), report.file_problems(), report.own_trouble())
    if digest != report.digest and report.agent_id:
        report.digest = digest
        touch(digest_topic(report.host_id))


def _forget(host: Host) -> None:
    catalog.unlist_host(host)
    for model in (Service, Ruling, Grant, HostReport):
        model.objects.filter(host=host).delete()
    report_findings(_scope(host), [], lambda _: Deliberate("Its host was retired."))


def _scope(host: Host) -> str:
    return f"services/{host.pk}"
