"""Takes in an agent's sync message: its reports, its removals, and the registrations that wait for a verdict."""

from typing import Any

from msgspec.structs import asdict, replace

from apps.access import usage
from apps.access.lookup import tokens_by_digest
from apps.agents.enrolment import TurnedAway
from apps.agents.models import Agent, Environment, Host
from apps.core import audit
from apps.core.actor import Actor
from apps.core.changes import current_index, touch, writing
from apps.core.models import AuditEntry
from apps.core.sql import fetch, one_of, select
from apps.services.catalog import as_json
from apps.services.claims import Claims
from apps.services.models import HostReport, Removal, Service, orders_topic
from apps.services.reconcile import reconcile
from apps.services.verdicts import Incumbent, refuse_admission
from trimtab_agent.shared import services as shared
from trimtab_agent.shared import wire
from trimtab_agent.shared.credentials import sha256
from trimtab_agent.shared.services import MAX_SERVICES_PER_HOST, ServiceReport, service_digest

OLD_MESSAGE = "old-message"
_COUNT = "SELECT COUNT(*) FROM services_service WHERE host_id = %s"


@writing()
def take_in(sender: Agent, message: wire.Sync) -> wire.SyncReply:
    """An agent speaks only for its own host: nothing in the message can name another."""
    agent = next(iter(select(Agent, "id = %s AND revoked_at IS NULL", sender.pk.hex)), None)
    if agent is None or agent.session != sender.session:
        raise TurnedAway(wire.NO_SESSION, "This run of the agent no longer holds the session.")
    (agent.host,) = select(Host, "id = %s", agent.host_id)
    (agent.host.environment,) = select(Environment, "id = %s", agent.host.environment_id)
    report = _report_of(agent)
    if message.seq <= report.seq:
        raise TurnedAway(OLD_MESSAGE, f"Message {message.seq} is not newer than {report.seq}, and was ignored.")

    about_the_host = as_json(message.node_checks), as_json(message.problems)
    whole_host = message.full or about_the_host != (report.node_checks, report.problems)
    report.node_checks, report.problems = about_the_host
    report.impairments = as_json(message.impairments)
    claims, intake = Claims(agent.host, report), _Intake(agent, message, whole_host)
    intake.store_reports()
    refusals = intake.judge_admissions(claims)
    added = sum(row.pk is None for row in intake.rows.values())
    if added and fetch(_COUNT, agent.host_id)[0][0] + added > MAX_SERVICES_PER_HOST:
        raise TurnedAway("too-many", f"A host can have at most {MAX_SERVICES_PER_HOST} services.", 400)
    _audit_acts(agent, [act for act in message.acts if act.number > report.last_act])

    report.seq = message.seq
    # An agent that has lost its state counts from 1 again.
    report.last_act = message.acts[-1].number if message.acts else 0
    if message.full and 0 < report.reload_order == message.reload_done:
        report.reload_order = 0
        touch(orders_topic(agent.host_id))
    only = None if whole_host else intake.service_ids
    verdicts = reconcile(agent.host, agent, report, claims, list(intake.rows.values()), only)
    report.save()
    orders = wire.ServiceOrders(report.seq, current_index(), verdicts, report.reload_order)
    return wire.SyncReply(orders, refusals, report.digest)


def _report_of(agent: Agent) -> HostReport:
    for report in select(HostReport, "host_id = %s", agent.host_id):
        if report.agent_id == agent.pk:
            return report
    # A new agent inherits nothing that tokens granted to the one before it.
    Service.objects.filter(host=agent.host).update(granted=False)
    return HostReport(host=agent.host, agent_id=agent.pk)


class _Intake:
    def __init__(self, agent: Agent, message: wire.Sync, whole_host: bool) -> None:
        self._host = agent.host
        self._message = message
        reports = [*message.services, *(admission.report for admission in message.admissions)]
        self.service_ids = {*message.removed, *(report.service.id for report in reports)}
        named = () if whole_host else self.service_ids
        among = "" if whole_host else f" AND service_id IN {one_of(named)}"
        rows = select(Service, f"host_id = %s{among}", agent.host_id, *named)
        self.rows = {row.service_id: row for row in rows}

    def store_reports(self) -> None:
        reported = {report.service.id for report in self._message.services}
        gone = self.rows.keys() - reported if self._message.full else self.rows.keys() & self._message.removed
        if gone:
            self._remove([self.rows.pop(service_id) for service_id in gone])
        for report in self._message.services:
            self._store(report)

    def _remove(self, rows: list[Service]) -> None:
        Service.objects.filter(pk__in=[row.pk for row in rows]).delete()
        asked = {act.subject for act in self._message.acts if act.action == wire.DEREGISTER}
        Removal.objects.bulk_create(
            Removal(host=self._host, service_id=row.service_id, name_key=row.name_key)
            for row in rows
            if row.service_id not in asked and not (row.file and self._message.withdraws)
            if row.granted and any(check.status == "critical" for check in row.report().checks)
        )

    def judge_admissions(self, claims: Claims) -> dict[str, str]:
        admissions = self._message.admissions
        if not admissions:
            return {}
        credentials = claims.credentials(sha256(admission.report.token) for admission in admissions)
        refusals, entries = {}, []
        for admission in admissions:
            service, digest = admission.report.service, sha256(admission.report.token)
            row = self.rows.get(service.id)
            refusal = refuse_admission(
                service.name,
                credentials[digest],
                Incumbent(row.name, _repeats(admission, row)) if row else None,
                evicted_by=claims.evicted_by(service.name.lower()),
            )
            if refusal:
                refusals[service.id] = refusal
                continue
            usage.note(digest)
            if row is None or row.digest != service_digest(admission.report):
                actor = Actor("token", f"token {credentials[digest].label}")
                entries.append(
                    audit.entry(actor, "service.register", service.id, self._host.name, _changes(row, service))
                )
            self._store(admission.report)
        AuditEntry.objects.bulk_create(entries)
        return refusals

    def _store(self, report: ServiceReport) -> None:
        """The token's proof is not kept, only its digest."""
        service, digest = report.service, service_digest(report)
        reported = as_json(replace(report, token=""))
        row = self.rows[service.id] = self.rows.get(service.id) or Service(host=self._host, service_id=service.id)
        if (row.digest, row.reported) == (digest, reported):
            return
        if row.token_digest != sha256(report.token):
            usage.note(sha256(report.token))
        row.granted = row.granted and row.name == service.name
        # A report proves no right, so a new definition waits for `reconcile` to allow it.
        listed = (row.last_allowed or row.reported["service"]) if row.granted else None
        row.last_allowed = None if listed == as_json(service) else listed
        row.name, row.name_key, row.file = service.name, service.name.lower(), report.file
        row.reported, row.digest, row.token_digest = reported, digest, sha256(report.token)
        if row.pk:
            row.save()


def _repeats(admission: wire.Admission, row: Service) -> bool:
    if not row.granted or row.token_digest != sha256(admission.report.token):
        return False
    if admission.new_script or admission.new_check:
        return False
    return _defined(admission.report) == _defined(row.listing())


def _defined(report: ServiceReport) -> tuple[shared.Service, set[tuple[str, ...]]]:
    """All that the server is told of a registration, without its checks' results."""
    return report.service, {(check.id, check.name, check.type, check.notes, check.endpoint) for check in report.checks}


def _changes(row: Service | None, service: shared.Service) -> dict[str, Any]:
    after = asdict(service)
    if row is None:
        return {key: after[key] for key in ("name", "address", "port", "tags") if after[key]}
    before = asdict(row.listing().service)
    return {key: {"from": before[key], "to": value} for key, value in after.items() if value != before[key]}


def _audit_acts(agent: Agent, acts: list[wire.Act]) -> None:
    tokens = tokens_by_digest(sha256(act.token) for act in acts) if acts else {}
    for act in acts:
        usage.note(sha256(act.token))
        actor = Actor("token", f"token {tokens.get(sha256(act.token), 'unknown')}")
        audit.record(actor, act.action, act.subject or agent.host, host=agent.host.name)
