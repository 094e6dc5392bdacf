"""Messages of many hosts in one write."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.agents.enrolment import TurnedAway
from apps.core.sql import fetch
from apps.findings.models import Finding
from apps.services import anti_entropy, sync
from apps.services.models import CatalogCheck, CatalogService, HostReport, Ruling, Service
from apps.services.reconcile import reconcile_hosts
from apps.services.slices import load_slice
from apps.services.sync import Sent, take_in_all
from tests.support.rows import make_agents, make_token, report_in_full, service_report, writing_to
from trimtab_agent.shared import wire
from trimtab_agent.shared.catalog import service_topic

pytestmark = pytest.mark.django_db


@pytest.fixture
def token():
    return make_token(writing_to("web", "db", "new"))


@pytest.fixture
def agents(token):
    agents = make_agents(6)
    for agent in agents:
        report_in_full(agent, service_report("web", token, "passing"), service_report("db", token, "passing"))
    return agents


def statements(work, *arguments):
    with CaptureQueriesContext(connection) as captured:
        work(*arguments)
    return len(captured)


def listed(agent):
    checks = CatalogCheck.objects.filter(node=agent.host_id).exclude(service=None)
    return dict(checks.values_list("service__service_id", "status"))


def test_many_hosts_take_no_more_statements_than_one(agents, token):
    message = wire.Sync(
        2,
        services=(service_report("web", token, "critical"), service_report("zombie")),
        removed=("db",),
        admissions=(wire.Admission(service_report("new", token, "warning", file="")),),
    )
    one, many = ([Sent(agent, message) for agent in some] for some in (agents[:1], agents[1:]))

    assert statements(take_in_all, one) >= statements(take_in_all, many)
    assert [listed(agent) for agent in agents] == [{"web": "critical", "new": "warning"}] * 6
    assert sorted(Finding.objects.open().values_list("host", flat=True)) == [agent.host.name for agent in agents]
    hosts = [agent.host_id for agent in agents]
    assert statements(reconcile_hosts, hosts[:1]) == statements(reconcile_hosts, hosts)


def test_what_one_host_names_or_is_ruled_touches_no_other(agents, token):
    first, second, third = agents[:3]
    Ruling.objects.create(host=third.host, name="new", name_key="new", decision="evicted", decided_by="admin")
    admission = wire.Admission(service_report("new", token, "passing", file=""))

    replies = take_in_all(
        [
            Sent(first, wire.Sync(2, removed=("db",))),
            Sent(second, wire.Sync(2, removed=("web",), admissions=(admission,))),
            Sent(third, wire.Sync(2, admissions=(admission,))),
        ]
    )

    assert [sorted(listed(agent)) for agent in agents[:4]] == [["web"], ["db", "new"], ["db", "web"], ["db", "web"]]
    assert [list(reply.refusals) for reply in replies] == [[], [], ["new"]]
    stored = [HostReport.objects.get(pk=each.host_id).digest for each in agents[:3]]
    assert ([reply.digest for reply in replies], len(set(stored))) == (stored, 3)


def test_a_message_that_is_turned_away_changes_nothing_and_holds_up_no_other(agents):
    old, ousted, good = agents[:3]
    ousted.session = "another"

    answers = take_in_all(
        [Sent(old, wire.Sync(1, full=True)), *(Sent(each, wire.Sync(2, full=True)) for each in (ousted, good))]
    )

    assert [each.failure.code for each in answers[:2]] == [sync.OLD_MESSAGE, wire.NO_SESSION]
    assert [len(listed(agent)) for agent in (old, ousted, good)] == [2, 2, 0]


def test_two_messages_of_one_host_are_taken_in_their_order(agents):
    agent = agents[0]

    later, earlier = take_in_all([Sent(agent, wire.Sync(3, removed=("db",))), Sent(agent, wire.Sync(2, full=True))])

    assert (later.orders.seq, earlier.failure.code, list(listed(agent))) == (3, sync.OLD_MESSAGE, ["web"])


def test_a_host_that_sends_twice_does_not_break_up_the_group(agents):
    together = statements(take_in_all, [Sent(agent, wire.Sync(2)) for agent in agents])
    again = [Sent(agent, wire.Sync(3)) for agent in agents] + [Sent(agents[0], wire.Sync(4))]

    assert statements(take_in_all, again) <= 2 * together


def test_sqlite_reads_no_other_hosts_checks_for_a_group_or_a_slice(agents):
    if connection.vendor != "sqlite":
        return  # PostgreSQL's plans follow the tables' sizes
    with CaptureQueriesContext(connection) as captured:
        take_in_all([Sent(agent, wire.Sync(2)) for agent in agents[:4]])
        load_slice(service_topic("web"))

    reads = [each["sql"] for each in captured if "service_id IS NULL" in each["sql"]]
    assert ["node_id=?" in str(fetch(f"EXPLAIN QUERY PLAN {sql}")) for sql in reads] == [True, True]


def test_a_host_at_its_limit_may_swap_a_service_but_not_add_one(agents, token, monkeypatch):
    monkeypatch.setattr(sync, "MAX_SERVICES_PER_HOST", 2)
    new = (service_report("new", token, "passing"),)

    with pytest.raises(TurnedAway, match="at most 2"):
        take_in_all([Sent(agents[0], wire.Sync(2, services=new))])
    take_in_all([Sent(agents[0], wire.Sync(2, services=new, removed=("db",)))])

    assert sorted(listed(agents[0])) == ["new", "web"]


def test_a_host_that_cannot_be_reconciled_keeps_no_other_from_its_repair(agents, monkeypatch):
    monkeypatch.setattr(anti_entropy, "ROUND_TURNS", 1)
    Service.objects.filter(host=agents[2].host).update(reported={})
    CatalogService.objects.all().delete()

    anti_entropy.Rounds().take_turn()

    assert [len(listed(agent)) for agent in agents] == [2, 2, 0, 2, 2, 2]
