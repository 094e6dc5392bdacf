"""Compares hosts' reports with the catalog: judges each service, repairs what may be, and reports the rest."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from django.utils import timezone

from apps.agents.liveness import Liveness
from apps.agents.models import Agent, Environment, Host
from apps.core.changes import current_index, touch, writing
from apps.core.sql import fetch, one_of, select, select_in
from apps.core.unsaved import Unsaved
from apps.findings.actions import changes_in_each, store_changes
from apps.findings.actions import report as report_findings
from apps.findings.observations import Deliberate
from apps.services import catalog, observations
from apps.services.claims import Claims
from apps.services.models import UNCHECKED, Grant, HostReport, Ruling, Service, Sync, digest_topic, orders_topic
from apps.services.rows import rows_of
from apps.services.verdicts import Claim, judge
from trimtab_agent.shared import wire
from trimtab_agent.shared.services import LIVENESS_CHECK, NODE_MAINTENANCE, Check, Status, host_digest, worst

SILENT_OUTPUT = "The agent has stopped reporting"
_DIGESTS = "SELECT host_id, digest, sync FROM services_service"


class HostState(NamedTuple):
    host: Host
    agent: Agent | None
    report: HostReport
    rows: dict[str, Service]  # all the host's, or those that are left of `only`
    only: Collection[str] | None = None  # service IDs, when it is known that nothing else has changed


def reconcile_host(host_id: int) -> None:
    reconcile_hosts([host_id])


@writing()
def reconcile_hosts(host_ids: Collection[int]) -> None:
    agents = {agent.host_id: agent for agent in Agent.objects.own().filter(host__in=host_ids)}
    reports = {report.pk: report for report in select_in(HostReport, "host_id", host_ids)}
    rows, states = rows_of(Service, "host_id", dict.fromkeys(host_ids)), []
    for key, host in hosts_by_key(host_ids).items():
        if host.retired_at:
            _forget(host)
        elif key in agents or not host.is_only_watched():  # or its services are in another tool's catalog
            states.append(HostState(host, agents.get(key), reports.get(key) or HostReport(host=host), rows[key]))
    digests = [state.report.digest for state in states]
    reconcile(states, Claims([state.report for state in states]), Unsaved(Service))
    changed = [state.report for state, digest in zip(states, digests, strict=True) if state.report.digest != digest]
    HostReport.objects.bulk_update(changed, ["digest"])


def hosts_by_key(host_ids: Collection[int]) -> dict[int, Host]:
    hosts = select_in(Host, "id", host_ids)
    environments = {each.pk: each for each in select_in(Environment, "id", {host.environment_id for host in hosts})}
    for host in hosts:
        host.environment = environments[host.environment_id]
    return {host.pk: host for host in hosts}


def reconcile(states: Sequence[HostState], claims: Claims, unsaved: Unsaved) -> dict[int, dict[str, wire.Verdict]]:
    """It takes as many statements for many hosts as for one. `unsaved` is written; reports are the caller's to save.

    Returns, for each host, the verdicts on all that are out of sync.
    """
    if not states:
        return {}
    claims.credentials(row.token_digest for state in states for row in state.rows.values())
    listings = [_judge(state, claims, unsaved) for state in states]
    unsaved.write()
    catalog.list_hosts(listings)

    hosts, digests, unsettled = [state.host.pk for state in states], defaultdict(list), set()
    for host, digest, sync in fetch(f"{_DIGESTS} WHERE host_id IN {one_of(hosts)}", *hosts):
        digests[host].append(digest)
        if sync != Sync.IN_SYNC:
            unsettled.add(host)
    for state in states:
        _refresh_digest(state.report, digests[state.host.pk])
    out_of_sync = _out_of_sync(unsettled)
    _report_findings(states, claims.of(row for row in out_of_sync if row.sync != Sync.EVICTED))
    return _verdicts(out_of_sync)


def _judge(state: HostState, claims: Claims, unsaved: Unsaved) -> catalog.Listing:
    host, agent, report, rows, only = state
    reporter = agent if agent and report.agent_id in (agent.pk, None) else None
    node_checks = (_liveness_check(reporter), *_with_maintenance(host, report.checks()))
    node_status = worst(check.status for check in node_checks)
    for row, claim in claims.of(rows.values()):
        _record(row, judge(claim, vouched_for=reporter is not None), node_status, unsaved)
        if claim.changed and (claim.authorized or not row.granted):
            row.last_allowed = None
            unsaved.save(row)
    listed = {row.service_id: row.listing() for row in rows.values() if row.granted}
    return catalog.Listing(host, str(agent.pk) if agent else "", node_checks, listed, only)


def _report_findings(states: Sequence[HostState], troubled: list[tuple[Service, Claim]]) -> None:
    by_host = defaultdict(list)
    for row, claim in sorted(troubled, key=lambda pair: (pair[0].name_key, pair[0].service_id)):
        by_host[row.host_id].append((row, claim))
    seen = {_scope(host): observations.about_sync(host, report, by_host[host.pk]) for host, _, report, *_ in states}
    store_changes(changes_in_each(seen, observations.how_it_ended))


def orders_for_each(host_ids: Collection[int]) -> dict[int, wire.ServiceOrders]:
    index, verdicts = current_index(), _verdicts(_out_of_sync(host_ids))
    reports = dict.fromkeys(host_ids, HostReport()) | HostReport.objects.in_bulk(host_ids)
    resting = set(Host.objects.in_maintenance().filter(pk__in=host_ids).values_list("pk", flat=True))
    return {
        key: wire.ServiceOrders(each.seq, index, verdicts[key], each.reload_order, key in resting)
        for key, each in reports.items()
    }


def _out_of_sync(host_ids: Collection[int]) -> list[Service]:
    where = f"host_id IN {one_of(host_ids)} AND sync != %s"
    return select(Service, where, *host_ids, wire.IN_SYNC) if host_ids else []


def _verdicts(rows: list[Service]) -> dict[int, dict[str, wire.Verdict]]:
    by_host: dict[int, dict[str, wire.Verdict]] = defaultdict(dict)
    for row in rows:
        by_host[row.host_id][row.service_id] = wire.Verdict(row.sync, row.reason)
    return by_host


def _record(row: Service, verdict: wire.Verdict, node_status: Status, unsaved: Unsaved) -> None:
    granted = verdict.sync not in wire.UNLISTED
    status = worst([node_status, *(check.status for check in row.report().checks)]) if granted else UNCHECKED
    if (row.sync, row.reason, row.granted, row.status) == (verdict.sync, verdict.reason, granted, status):
        return
    if (row.sync or wire.IN_SYNC, row.reason) != (verdict.sync, verdict.reason):
        row.sync_since, row.sync_index = timezone.now(), touch(orders_topic(row.host_id))
    row.sync, row.reason, row.granted, row.status = verdict.sync, verdict.reason, granted, status
    unsaved.save(row)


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
