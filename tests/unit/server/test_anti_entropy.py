import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.agents.actions import retire_host, revoke_host, save_host
from apps.agents.models import Agent, Environment
from apps.core.actor import SYSTEM
from apps.core.changes import changed_since, current_index, touch, writing
from apps.core.models import AuditEntry
from apps.findings.groups import grouped
from apps.findings.models import Finding, Quiet, Silence
from apps.services import anti_entropy
from apps.services.actions import sync_now
from apps.services.anti_entropy import follow_changes
from apps.services.health import report_health
from apps.services.models import CatalogCheck, CatalogService, HostReport, Service
from apps.services.slices import load_slice
from apps.services.tasks import make_rounds
from tests.support.jobs import judge_services
from tests.support.rows import make_agent, make_agents, make_token, report_in_full, service_report, take_in, writing_to
from trimtab_agent.shared import wire
from trimtab_agent.shared.catalog import service_topic
from trimtab_agent.shared.services import NODE_MAINTENANCE, Check, FileProblem


@pytest.fixture
def token():
    return make_token(writing_to("web", "db"))


def open_findings():
    return sorted(Finding.objects.open().values_list("kind", "host", "subject"))


def instances(name):
    return [(each.service, [check.check for check in each.checks]) for each in load_slice(service_topic(name)).services]


def test_no_change_means_no_write(token, clock):
    report_in_full(make_agent(), service_report("web", token, "critical"), service_report("refused"))
    clock.advance(10)
    judge_services()
    assert len(open_findings()) == 3
    clock.advance(10)

    with CaptureQueriesContext(connection) as queries:
        judge_services()

    assert [each["sql"] for each in queries if each["sql"].startswith(("INSERT", "UPDATE", "DELETE"))] == []


@pytest.mark.parametrize(
    "damage",
    [
        lambda: CatalogService.objects.all().delete(),
        lambda: CatalogService.objects.update(definition={"id": "web", "name": "web", "port": 1}),
        lambda: CatalogService.objects.update(service_id="planted"),
        lambda: CatalogCheck.objects.update(status="passing"),
    ],
)
def test_the_job_repairs_a_catalog_that_was_changed_behind_its_back(token, damage):
    report_in_full(make_agent(), service_report("web", token, "warning", port=80))
    judge_services()
    before = instances("web")
    damage()

    make_rounds()

    assert instances("web") == before
    assert list(CatalogService.objects.values_list("service_id", flat=True)) == ["web"]


def test_a_slow_round_gives_way_and_goes_on_where_it_stopped(monkeypatch):
    hosts, seen, rounds = [agent.host_id for agent in make_agents(3)], [], anti_entropy.Rounds()
    monkeypatch.setattr(anti_entropy, "ROUND_TURNS", 1)
    monkeypatch.setattr(anti_entropy, "LONGEST_TURN", -1)
    monkeypatch.setattr(anti_entropy, "HOSTS_AT_ONCE", 1)
    monkeypatch.setattr(anti_entropy, "reconcile_hosts", seen.extend)

    for _ in range(4):
        rounds.take_turn()

    assert seen == [*hosts, hosts[0]]


def test_a_lost_report_changes_the_digest_so_the_next_heartbeat_brings_a_full_one(token):
    report_in_full(make_agent(), service_report("web", token))
    digest = HostReport.objects.get().digest
    Service.objects.all().delete()

    make_rounds()

    assert HostReport.objects.get().digest != digest


def test_a_change_moves_only_the_topics_that_show_it_and_output_is_left_out_of_the_digest(token):
    agent = make_agent()
    report_in_full(agent, service_report("web", token, "passing"), service_report("db", token))
    index, digest = current_index(), HostReport.objects.get().digest

    take_in(agent, wire.Sync(2, services=(service_report("web", token, "passing", output="new"),)))

    assert set(changed_since(index)) == {"catalog/service/web", "catalog/node/web-1", "catalog/checks"}
    assert HostReport.objects.get().digest == digest


def test_a_grant_on_one_host_lists_nothing_on_another(token, api):
    first, second = make_agent("web-1"), make_agent("web-2")
    for agent in (first, second):
        report_in_full(agent, service_report("web"))

    api.post(f"/api/v1/services/{Service.objects.get(host=first.host).pk}/approve/")

    assert [each.node for each in load_slice(service_topic("web")).services] == ["web-1"]
    assert open_findings() == [("service.zombie", "web-2", "web")]


def test_a_service_is_down_only_when_every_instance_stays_critical(token, clock):
    first, second = make_agent("web-1", "production"), make_agent("web-2", "production")
    report_in_full(first, service_report("web", token, "critical"))
    report_in_full(second, service_report("web", token, "warning"))
    judge_services()
    assert open_findings() == []

    clock.advance(4)
    judge_services()
    assert open_findings() == [("check.failing", "web-1", "web")]

    report_in_full(second, service_report("web", token, "critical", output="disk full"), seq=2)
    judge_services()
    down = Finding.objects.open().get(kind="service.down")
    assert (down.host, down.environment) == ("", "production")
    assert down.cause == 'Nothing serves "web". All 2 instances are critical: disk full'

    maintenance = Check(NODE_MAINTENANCE, "Maintenance", "maintenance", "critical")
    for agent in (first, second):
        report_in_full(agent, service_report("web", token, "critical"), seq=3, node_checks=(maintenance,))
    clock.advance(4)
    judge_services()
    assert open_findings() == []


def test_a_moved_host_takes_its_findings_and_its_node_meta_along(token):
    agent = make_agent()
    report_in_full(agent, service_report("web", token), service_report("refused"))
    judge_services()

    save_host(agent.host, actor=SYSTEM, pin=Environment.objects.create(name="staging"))
    follow_changes()

    assert Finding.objects.get().environment == "staging"
    assert load_slice(service_topic("web")).nodes["web-1"].meta == {"environment": "staging"}


def test_a_service_that_is_down_stays_one_finding_as_instances_come_and_host_silences_cover_it(token, clock):
    report_in_full(make_agent("web-1"), service_report("web", token, "critical"))
    clock.advance(4)
    judge_services()
    report_in_full(make_agent("web-2"), service_report("web", token, "critical"))
    judge_services()

    down = Finding.objects.get(kind="service.down")
    assert (down.state, down.occurrences, down.spans) == ("open", 1, ["web-1", "web-2"])
    assert down.is_quiet(Quiet([Silence(host="web-*")]))
    assert down.is_quiet(Quiet([Silence(host="web-1"), Silence(host="web-2")]))
    assert not down.is_quiet(Quiet([Silence(host="web-1")]))


def test_revoking_a_host_resolves_none_of_its_services_findings(token):
    agent = make_agent()
    problem = FileProblem("/etc/services.d/a.json", "line 1: broken", kept=("web",))
    report_in_full(agent, service_report("web", token), service_report("refused"), problems=(problem,))
    before = open_findings()

    revoke_host(agent.host, actor=SYSTEM)
    follow_changes()

    assert open_findings() == [("service.orphan", "web-1", "web"), *before]


def test_a_grant_does_not_pass_to_a_new_name_under_the_same_id(token):
    agent = make_agent()
    report_in_full(agent, service_report("web", token, id="x"))

    report_in_full(agent, service_report("other", token, id="x"), seq=2)

    assert (open_findings(), CatalogService.objects.count()) == ([("service.zombie", "web-1", "x")], 0)


def test_sync_now_stays_ordered_until_a_report_says_that_the_files_were_read():
    agent = make_agent()
    report_in_full(agent)
    sync_now(agent.host, actor=SYSTEM)

    order = report_in_full(agent, seq=2).orders.reload_order

    assert order > 0
    assert report_in_full(agent, seq=3, reload_done=order).orders.reload_order == 0


def test_a_revoked_host_is_explained_by_its_orphans_and_a_retirement_does_not_read_as_a_recovery(token):
    agent = make_agent()
    report_in_full(agent, service_report("web", token), service_report("db", token))
    revoke_host(agent.host, actor=SYSTEM)
    judge_services()

    (group,) = grouped(Finding.objects.open())
    assert (group.lead.kind, group.has_one_remedy, len(group.findings)) == ("service.orphan", True, 4)

    retire_host(agent.host, actor=SYSTEM)
    judge_services()
    assert set(Finding.objects.values_list("kind", "resolution")) == {
        ("service.orphan", "Its host was retired."),
        ("service.down", "Nothing serves it still: its last instance has left the catalog."),
    }


def test_a_check_that_turns_critical_is_a_finding_after_a_second_and_its_cure_needs_no_explaining(token, clock):
    agent = make_agent()
    for seq, status in enumerate(["passing", "critical", "passing"], 1):
        report_in_full(agent, service_report("web", token, status), seq=seq)
        clock.advance(1)
        judge_services()

    assert set(Finding.objects.values_list("kind", "resolution")) == {("check.failing", ""), ("service.down", "")}


def test_the_audit_log_has_what_a_registration_changed(token):
    agent = make_agent()
    for port in (1, 2):
        take_in(agent, wire.Sync(port, admissions=(wire.Admission(service_report("web", token, port=port, file="")),)))

    details = [entry.detail for entry in AuditEntry.objects.filter(action="service.register")]
    assert details == [{"port": {"from": 1, "to": 2}}, {"name": "web", "port": 1}]


def test_a_host_that_has_returned_before_the_catalog_knows_is_not_given_another_cause(token, clock):
    agent = make_agent()
    report_in_full(agent, service_report("web", token))

    @writing()
    def become(liveness, since):
        Agent.objects.update(liveness=liveness, silent_since=since)
        touch(agent.host.topic)

    become("silent", clock.now)
    judge_services()
    group = Finding.objects.open().get(kind="service.down").group
    become("alive", None)

    report_health()
    assert list(Finding.objects.values_list("state", "group")) == [("open", group)]

    judge_services()
    assert list(Finding.objects.values_list("state", "group")) == [("resolved", group)]
