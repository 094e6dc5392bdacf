"""The agent's real registry and ledger against the server's real actions and database, over a network that lies."""

import contextlib
import sys

import msgspec
import pytest
from django.db import transaction
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from apps.access.actions import delete_token
from apps.agents.enrolment import TurnedAway
from apps.core.actor import SYSTEM
from apps.findings.models import Finding
from apps.services import actions
from apps.services.anti_entropy import follow_changes
from apps.services.models import CatalogService, HostReport, Ruling, Service
from apps.services.reconcile import orders_for_each
from apps.services.slices import load_slice
from tests.support.rows import make_agent, make_token, say_hello, take_in, writing_to
from tests.support.stack import PRODUCTION
from trimtab_agent.services.files import FileService, ServiceFile
from trimtab_agent.services.ledger import Ledger
from trimtab_agent.services.registry import Application, Clash, Registry
from trimtab_agent.services.reload import load_files
from trimtab_agent.shared import services as shared
from trimtab_agent.shared.catalog import node_topic
from trimtab_agent.shared.credentials import proof_of
from trimtab_agent.shared.definitions import CheckDefinition, Registration

IDS = st.sampled_from(["a", "A", "b"])
NAMES = st.sampled_from(["web", "db", "forbidden"])
TOKENS = st.sampled_from(["wide", "narrow", "none"])
PORTS = st.integers(1, 3)
FATES = st.sampled_from(["reply is lost", "arrives", "is delayed"])


def orders_for(agent):
    return orders_for_each([agent.host_id])[agent.host_id]


def over_the_wire(value):
    return msgspec.json.decode(msgspec.json.encode(value), type=type(value))


def registration(service_id, name, port):
    check = CheckDefinition(f"service:{service_id}", "check", "ttl", service_id, ttl=60)
    return Registration(shared.Service(service_id, name, port=port), (check,))


class Sync(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.rollback = transaction.savepoint()
        self.agent = make_agent()
        self.tokens = {"wide": make_token(writing_to("web", "db")), "narrow": make_token(writing_to("web"))}
        self.registry = Registry()
        self.ledger = Ledger(self.registry, self.agent.run)
        self.files = {}
        self.partitioned = False
        self.in_flight = None
        self.old_messages = []  # sent at some time, and free to turn up again
        self.old_orders = []
        self.promised = {}  # what callers were told is registered
        self.ever_approved, self.ever_evicted = set(), set()
        self.old_orders.append(orders_for(self.agent))

    def proof(self, token):
        return proof_of(self.tokens[token].secret if token in self.tokens else "")

    def catalog(self):
        listed = load_slice(node_topic("web-1")).services
        return {each.service.id: (each.service, tuple(check.check for check in each.checks)) for each in listed}

    def send(self, applications=()):
        message = self.ledger.next_message([self.registry.admission(each) for each in applications])
        self.in_flight = message and (over_the_wire(message), applications)

    @initialize()
    def begin_with_a_service_from_each_source(self):
        self.edit_file("b", ("db", 1, "wide"))
        self.register("A", "web", 1, "narrow", "arrives")

    @rule(fate=FATES)
    def carry(self, fate):
        if not self.in_flight:
            self.send()
        if not self.in_flight:
            return
        (message, applications), self.in_flight = self.in_flight, None
        self.old_messages.append((self.agent, message))
        reply = None if self.partitioned or fate == "is delayed" else over_the_wire(take_in(self.agent, message))
        if reply is None or fate == "reply is lost":
            self.ledger.doubt()
            return
        for application, outcome in zip(applications, self.ledger.confirm(message, reply, applications), strict=True):
            if outcome is None:
                service = self.promised[application.registration.service.id] = application.registration.service
                assert self.catalog()[service.id][0] == service, "200 means that the catalog has it"
        assert self.ledger.is_confirmed_by(reply.digest)

    @rule(service_id=IDS, name=NAMES, port=PORTS, token=TOKENS, fate=st.none() | FATES)
    def register(self, service_id, name, port, token, fate):
        """With no fate, the message stays in flight while other things happen."""
        if self.in_flight:
            self.carry("arrives")
        try:
            self.send([Application(registration(service_id, name, port), self.proof(token))])
        except Clash:
            assert service_id in self.files or self.registry.services[service_id].file
        if fate:
            self.carry(fate)

    @precondition(lambda self: self.promised)
    @rule(data=st.data())
    def deregister(self, data):
        service_id = data.draw(st.sampled_from(sorted(self.promised)))
        del self.promised[service_id]
        if service_id in self.registry.services:
            self.registry.remove_service(service_id)

    @precondition(lambda self: self.registry.checks)
    @rule(data=st.data(), status=st.sampled_from(shared.STATUSES))
    def check_changes(self, data, status):
        check_id = data.draw(st.sampled_from(sorted(self.registry.checks)))
        if self.registry.may_run(self.registry.checks[check_id]):
            self.registry.set_result(check_id, status, "")

    @rule(service_id=IDS, content=st.tuples(NAMES, PORTS, TOKENS) | st.sampled_from(["broken", "emptied", "removed"]))
    def edit_file(self, service_id, content):
        file = self.files[service_id] = ServiceFile(f"/{service_id}.hcl")
        if content == "removed":
            del self.files[service_id]
        elif content == "emptied":
            file.is_empty = True
        elif content == "broken":
            file.problems.append("line 1: broken")
        else:
            file.services.append(FileService(registration(service_id, *content[:2]), self.proof(content[2])))
        self.reload()

    def reload(self):
        load_files(self.registry, list(self.files.values()))
        self.ledger.apply_verdicts()
        taken_over = {key for key, held in self.registry.services.items() if held.file}
        self.promised = {key: service for key, service in self.promised.items() if key not in taken_over}

    @precondition(lambda self: self.old_messages)
    @rule(data=st.data())
    def late_or_repeated_message(self, data):
        sender, message = self.old_messages[data.draw(st.integers(0, len(self.old_messages) - 1))]
        newest, before = HostReport.objects.values_list("seq", flat=True).first() or 0, self.catalog()
        with contextlib.suppress(TurnedAway):
            take_in(sender, message)
        if message.seq <= newest:
            assert self.catalog() == before, "an old message changes nothing"

    @rule(data=st.data())
    def orders_arrive_in_any_order(self, data):
        self.old_orders.append(over_the_wire(orders_for(self.agent)))
        if not self.partitioned:
            self.ledger.receive(self.old_orders[-1])
            verdicts = self.registry.copy().services
            self.ledger.receive(self.old_orders[data.draw(st.integers(0, len(self.old_orders) - 1))])
            assert self.registry.services == verdicts, "old orders change nothing"

    @rule(token=st.sampled_from(["wide", "narrow"]))
    def revoke(self, token):
        delete_token(self.tokens[token], actor=SYSTEM)

    @rule(service_id=IDS, move=st.sampled_from(["approve", "evict", "lift", "anti-entropy", "lose the catalog"]))
    def on_the_server(self, service_id, move):
        service = Service.objects.filter(service_id=service_id).first()
        if move == "approve" and service:
            self.ever_approved.add(actions.approve(service, actor=SYSTEM).name)
        elif move == "evict" and service:
            self.ever_evicted.add(actions.evict(service, actor=SYSTEM).name)
        elif move == "lift" and (ruling := Ruling.objects.first()):
            actions.lift(ruling, actor=SYSTEM)
        elif move == "lose the catalog":
            CatalogService.objects.all().delete()
            actions.sync_now(self.agent.host, actor=SYSTEM)
        follow_changes()

    @rule(partitioned=st.booleans())
    def network(self, partitioned):
        self.partitioned = partitioned

    @rule()
    def restart_agent(self):
        if self.in_flight:
            self.carry("reply is lost")
        self.agent = say_hello(self.agent.pk, run=self.agent.run + 1)
        self.registry = over_the_wire(self.registry)
        self.ledger = Ledger(self.registry, self.agent.run)
        self.reload()

    @invariant()
    def nothing_is_listed_or_run_without_a_grant(self):
        listed = set(CatalogService.objects.values_list("name_key", flat=True))
        running = {held.service.name for held in self.registry.services.values() if held.is_listed}
        assert "forbidden" not in (listed | running) - self.ever_approved
        assert not listed & set(Ruling.objects.filter(decision="evicted").values_list("name_key", flat=True))

    @invariant()
    def the_ledger_has_missed_no_change(self):
        assert self.ledger.digest() == self.registry.copy().digest()

    @rule()
    def calm(self):
        self.settle()
        self.both_sides_agree_or_a_finding_says_why_not()

    def teardown(self):
        try:
            if sys.exception() is None:
                self.calm()
        finally:
            transaction.savepoint_rollback(self.rollback)

    def settle(self):
        """What the heartbeat, the poll and the Celery job do once the network is back."""
        self.partitioned = False
        for _ in range(3):
            follow_changes()
            self.carry("arrives")
            self.ledger.receive(orders_for(self.agent))
        assert self.ledger.next_message() is None
        assert HostReport.objects.get().digest == self.registry.digest() == self.ledger.digest()

    def both_sides_agree_or_a_finding_says_why_not(self):
        catalog, reports = self.catalog(), self.registry.reports()
        explained = {(finding.kind, finding.subject) for finding in Finding.objects.open()}
        evicted = set(Ruling.objects.filter(decision="evicted").values_list("name", flat=True))
        assert catalog.keys() <= reports.keys(), "no orphans"
        for service_id, report in reports.items():
            assert self.registry.services[service_id].is_listed == (service_id in catalog)
            if service_id in catalog:
                assert catalog[service_id][1] == report.checks
                assert catalog[service_id][0] == report.service or explained & {
                    (kind, service_id) for kind in ("service.unauthorized", "service.stale")
                }
                assert ("service.zombie", service_id) not in explained
            else:
                assert ("service.zombie", service_id) in explained or report.service.name in evicted
        for service_id, service in self.promised.items():
            if service.name not in self.ever_evicted:
                assert reports[service_id].service == service, "no acknowledged registration is lost"


# Several short runs, because each is one transaction, and PostgreSQL slows to a crawl in a long one.
# Each stack has seeds of its own, since a repeat would try no new sequence.
@pytest.mark.parametrize("number", range(4, 8) if PRODUCTION else range(4))
def test_agent_and_catalog_agree_or_a_finding_says_why_not(number):
    short = settings(max_examples=5, stateful_step_count=40, database=None)
    run_state_machine_as_test(seed(number)(Sync), settings=short)
