"""Takes in agents' sync messages: their reports, their removals, and the registrations that wait for a verdict."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from apps.access import usage
from apps.access.models import Token
from apps.agents.enrolment import TurnedAway
from apps.agents.models import Agent
from apps.core import audit
from apps.core.actor import Actor
from apps.core.changes import current_index, touch, writing
from apps.core.models import AuditEntry
from apps.core.sql import fetch, one_of, select, select_in
from apps.core.unsaved import Unsaved
from apps.services.catalog import as_json
from apps.services.claims import Claims
from apps.services.external.takeover import take_over
from apps.services.models import HostReport, Removal, Service, orders_topic
from apps.services.reconcile import HostState, hosts_by_key, reconcile
from apps.services.rows import rows_of
from apps.services.verdicts import Incumbent, refuse_admission
from trimtab_agent.shared import services as shared
from trimtab_agent.shared import wire
from trimtab_agent.shared.credentials import sha256
from trimtab_agent.shared.services import MAX_SERVICES_PER_HOST, ServiceReport, service_digest

OLD_MESSAGE = "old-message"
_COUNTS = "SELECT host_id, COUNT(*) FROM services_service WHERE host_id IN {} GROUP BY host_id"
_SERVICES_TO_A_MESSAGE = 8  # so many cost about as much as a message does by itself


class Sent(NamedTuple):
    """An agent speaks only for its own host: nothing in the message can name another."""

    sender: Agent
    message: wire.Sync

    def weight(self) -> float:
        message = self.message
        return 1 + (len(message.services) + len(message.admissions) + len(message.removed)) / _SERVICES_TO_A_MESSAGE


@writing()
def take_in_all(sent: Sequence[Sent]) -> list[wire.SyncReply | TurnedAway]:
    """Messages of different hosts share their statements."""
    if len(hosts := {each.sender.host_id for each in sent}) < len(sent):  # an agent has tired of waiting
        return [*take_in_all(sent[: len(sent) // 2]), *take_in_all(sent[len(sent) // 2 :])]
    live = select(Agent, f"id IN {one_of(sent)} AND revoked_at IS NULL", *(each.sender.pk.hex for each in sent))
    agents, stored = {agent.pk: agent for agent in live}, hosts_by_key(hosts)
    reports = {report.pk: report for report in select_in(HostReport, "host_id", hosts)}
    answers: dict[int, wire.SyncReply | TurnedAway] = {}
    unsaved, intakes = Unsaved(Service, Removal, AuditEntry), []
    for sender, message in sent:
        agent = agents.get(sender.pk)
        if agent is None or agent.session != sender.session:
            refusal = TurnedAway(wire.NO_SESSION, "This run of the agent no longer holds the session.")
            answers[sender.host_id] = refusal
            continue
        agent.host = stored[sender.host_id]
        report = _report_of(agent, reports.get(agent.host_id))
        if message.seq <= report.seq:
            problem = f"Message {message.seq} is not newer than {report.seq}, and was ignored."
            answers[agent.host_id] = TurnedAway(OLD_MESSAGE, problem)
        else:
            intakes.append(_Intake(agent, report, message, unsaved))
    answers |= _take_in(intakes, unsaved) if intakes else {}
    return [answers[each.sender.host_id] for each in sent]


def _report_of(agent: Agent, stored: HostReport | None) -> HostReport:
    if stored and stored.agent_id == agent.pk:
        return stored
    # A new agent inherits nothing that tokens granted to the one before it.
    Service.objects.filter(host=agent.host).update(granted=False)
    return HostReport(host=agent.host, agent_id=agent.pk)


def _take_in(intakes: list["_Intake"], unsaved: Unsaved) -> dict[int, wire.SyncReply]:
    claims = Claims([each.report for each in intakes])
    rows = rows_of(Service, "host_id", {each.host.pk: each.only for each in intakes})
    used = [admission.report.token for each in intakes for admission in each.message.admissions]
    claims.credentials(map(sha256, used))
    for each in intakes:
        each.take(rows[each.host.pk], claims)
    _refuse_too_many({each.host.pk: each.growth for each in intakes if each.growth > 0})
    _audit_acts(intakes, unsaved)

    verdicts = reconcile([each.state() for each in intakes], claims, unsaved)
    take_over([each.host for each in intakes if each.is_first])
    reports = Unsaved(HostReport)
    for each in intakes:
        reports.save(each.report)
    reports.write()
    return {each.host.pk: each.reply(verdicts[each.host.pk]) for each in intakes}


def _refuse_too_many(growth: dict[int, int]) -> None:
    """It undoes the whole write, after which each message is taken alone."""
    counts = dict(fetch(_COUNTS.format(one_of(growth)), *growth)) if growth else {}
    if any(counts.get(host, 0) + more > MAX_SERVICES_PER_HOST for host, more in growth.items()):
        raise TurnedAway("too-many", f"A host can have at most {MAX_SERVICES_PER_HOST} services.", 400)


class _Intake:
    """What one message does to its host's report and services."""

    def __init__(self, agent: Agent, report: HostReport, message: wire.Sync, unsaved: Unsaved) -> None:
        self.host, self.report, self.message = agent.host, report, message
        self._agent, self._unsaved = agent, unsaved
        self._rows: dict[str, Service] = {}
        self._refusals: dict[str, str] = {}
        self.growth, self.is_first = 0, report.seq == 0
        self.acts = [act for act in message.acts if act.number > report.last_act]

        about_the_host = as_json(message.node_checks), as_json(message.problems)
        is_whole = message.full or about_the_host != (report.node_checks, report.problems)
        reported = [*message.services, *(admission.report for admission in message.admissions)]
        self.only = None if is_whole else {*message.removed, *(each.service.id for each in reported)}

        report.node_checks, report.problems = about_the_host
        report.impairments, report.seq = as_json(message.impairments), message.seq
        report.last_act = message.acts[-1].number if message.acts else 0  # one that has lost its state counts from 1
        if message.full and 0 < report.reload_order == message.reload_done:
            report.reload_order = 0
            touch(orders_topic(agent.host_id))

    def take(self, rows: dict[str, Service], claims: Claims) -> None:
        self._rows, before = rows, len(rows)
        self._store_reports()
        self._judge_admissions(claims)
        self.growth = len(rows) - before

    def state(self) -> HostState:
        return HostState(self.host, self._agent, self.report, self._rows, self.only)

    def reply(self, verdicts: dict[str, wire.Verdict]) -> wire.SyncReply:
        is_resting = self.host.maintenance is not None
        orders = wire.ServiceOrders(self.report.seq, current_index(), verdicts, self.report.reload_order, is_resting)
        return wire.SyncReply(orders, self._refusals, self.report.digest)

    def _store_reports(self) -> None:
        reported = {report.service.id for report in self.message.services}
        gone = self._rows.keys() - reported if self.message.full else self._rows.keys() & self.message.removed
        asked = {act.subject for act in self.message.acts if act.action == wire.DEREGISTER}
        for row in map(self._rows.pop, gone):
            self._unsaved.delete(row)
            is_meant = row.service_id in asked or (row.file and self.message.withdraws)
            if not is_meant and row.granted and any(check.status == "critical" for check in row.report().checks):
                self._unsaved.save(Removal(host=self.host, service_id=row.service_id, name_key=row.name_key))
        for report in self.message.services:
            self._store(report)

    def _judge_admissions(self, claims: Claims) -> None:
        for admission in self.message.admissions:
            service, digest = admission.report.service, sha256(admission.report.token)
            row, credential = self._rows.get(service.id), claims.credentials([digest])[digest]
            refusal = refuse_admission(
                service.name,
                credential,
                Incumbent(row.name, _repeats(admission, row)) if row else None,
                evicted_by=claims.evicted_by(self.host.pk, service.name.lower()),
            )
            if refusal:
                self._refusals[service.id] = refusal
                continue
            usage.note(digest)
            if row is None or row.digest != service_digest(admission.report):
                actor, changes = Actor("token", f"token {credential.label}"), _changes(row, service)
                self._unsaved.save(audit.entry(actor, "service.register", service.id, self.host.name, changes))
            self._store(admission.report)

    def _store(self, report: ServiceReport) -> None:
        """The token's proof is not kept, only its digest."""
        service, digest = report.service, service_digest(report)
        reported = as_json(replace(report, token=""))
        row = self._rows[service.id] = self._rows.get(service.id) or Service(host=self.host, service_id=service.id)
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
        self._unsaved.save(row)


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


def _audit_acts(intakes: list[_Intake], unsaved: Unsaved) -> None:
    acts = [(each.host.name, act, sha256(act.token)) for each in intakes for act in each.acts]
    tokens = {token.digest: token for token in select_in(Token, "digest", {digest for *_, digest in acts})}
    for host, act, digest in acts:
        usage.note(digest)
        actor = Actor("token", f"token {tokens.get(digest, 'unknown')}")
        unsaved.save(audit.entry(actor, act.action, act.subject or host, host, {}))
