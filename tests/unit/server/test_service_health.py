"""How findings about health open, share a cause and end."""

import pytest
from msgspec.structs import replace

from apps.alerts.models import Delivery, Route
from apps.alerts.planning import plan_alerts
from apps.core.changes import changed_since, current_index
from apps.findings.models import Finding
from apps.services.models import HostReport
from apps.services.slices import load_slice
from tests.support.jobs import judge_services
from tests.support.rows import make_agent, make_token, report_in_full, service_report
from trimtab_agent.shared import wire
from trimtab_agent.shared.catalog import ALL_SERVICES, node_topic, service_topic
from trimtab_agent.shared.services import Check, FileProblem, Impairment, host_digest


@pytest.fixture
def token():
    return make_token('service_prefix "" { policy = "write" }')


@pytest.fixture
def tell(clock):
    """Reports all that a host has, and lets some seconds pass."""
    agents, sent = {}, []

    def tell(*reports, host="web-1", seconds=4, **fields):
        agents[host] = agents.get(host) or make_agent(host)
        sent.append(reports)
        report_in_full(agents[host], *reports, seq=len(sent), **fields)
        for passing in (seconds, 0):
            judge_services()
            plan_alerts(clock.now)
            clock.advance(passing)

    return tell


@pytest.fixture
def route():
    return Route.objects.create(name="ops", recipients=["ops@example.org"])


def open_kinds():
    return sorted(Finding.objects.open().values_list("kind", flat=True))


def probed(name, token, status, endpoint="127.0.0.1:80", **fields):
    check = Check(f"service:{name}", "check", "tcp", status, endpoint=endpoint, **fields)
    return replace(service_report(name, token), checks=(check,))


@pytest.mark.parametrize("file", ["", "/etc/services.d/of-an-agent-that-cannot-withdraw.json"])
def test_a_service_that_is_dropped_for_staying_critical_is_alerted_inside_the_grace(token, tell, route, file):
    tell(service_report("web", token, "critical", file=file))
    assert not Delivery.objects.exists()

    tell(seconds=130)

    assert all("DeregisterCriticalServiceAfter" in each.resolution for each in Finding.objects.all())
    assert list(Delivery.objects.values_list("reason", flat=True)) == ["opened"]


def test_a_critical_service_that_its_owner_deregisters_is_no_cure_and_no_alert(token, tell, route):
    tell(service_report("web", token, "critical", file=""))

    tell(acts=(wire.Act(1, "", wire.DEREGISTER, "web"),), seconds=130)

    assert set(Finding.objects.values_list("ended_deliberately", flat=True)) == {True}
    assert not Delivery.objects.exists()


def test_a_withdrawn_service_leaves_every_read_stays_a_finding_and_returns(token, tell):
    tell(replace(service_report("web", token, "critical"), withdrawn=True))
    assert (load_slice(service_topic("web")).services, load_slice(ALL_SERVICES).tags) == ((), {})
    assert open_kinds() == ["check.failing", "service.down"]

    tell(service_report("web", token, "passing"))
    assert len(load_slice(service_topic("web")).services) == 1
    assert set(Finding.objects.values_list("state", "resolution")) == {("resolved", "")}


def test_removing_a_critical_check_is_no_cure(token, tell):
    tell(service_report("web", token, "critical"))

    tell(service_report("web", token))

    assert {each.resolution for each in Finding.objects.all()} == {
        'The check "service:web" was removed while it was critical.'
    }


def test_all_the_names_behind_one_port_share_a_cause_whichever_fails_first(token, tell):
    def report(failing):
        spellings = ("127.0.0.1:80", "localhost:80", "[::1]:80")
        behind = [
            probed(f"site-{n}", token, "critical" if n in failing else "passing", spellings[n % 3]) for n in range(12)
        ]
        tell(*behind, probed("db", token, "critical", "127.0.0.1:5432"))
        return set(Finding.objects.open().filter(subject__startswith="site").values_list("group", "group_title"))

    ((group, title),) = report({7})

    assert report(range(12)) == {(group, title)}
    assert title == "The services behind port 80 are failing"
    assert not Finding.objects.filter(subject="db", group=group).exists()


def test_one_port_behind_many_names_is_one_mail(token, tell, route):
    tell(*(probed(f"site-{number}", token, "critical") for number in range(40)))
    tell(*(probed(f"site-{number}", token, "critical") for number in range(40)), seconds=130)

    assert (Finding.objects.open().count(), Delivery.objects.count()) == (80, 1)


def test_a_check_that_waits_for_its_first_probe_is_not_blamed(token, tell):
    tell(probed("web", token, "critical", awaited=True), seconds=60)
    assert open_kinds() == []

    tell(probed("web", token, "critical"))
    assert open_kinds() == ["check.failing", "service.down"]


def test_those_who_follow_a_node_hear_that_a_check_was_probed_though_nothing_else_changed(token, tell):
    def awaited():
        return load_slice(node_topic("web-1")).services[0].checks[0].check.awaited

    tell(probed("web", token, "passing", awaited=True))
    before = current_index()
    assert awaited() is True

    tell(probed("web", token, "passing"))
    moved = changed_since(before)
    assert (awaited(), node_topic("web-1") in moved, service_topic("web") in moved) == (False, True, False)


def test_an_agents_own_trouble_is_a_finding_and_part_of_its_digest(tell):
    trouble = (Impairment("open files", "It has none left.", "Raise the limit."),)
    tell(impairments=trouble)

    finding = Finding.objects.open().get()
    assert (finding.kind, finding.host, finding.cause) == ("agent.impaired", "web-1", "It has none left.")
    assert HostReport.objects.get().digest == host_digest((), (), (), trouble) != host_digest((), (), ())

    tell()
    assert open_kinds() == []


def test_a_faulty_file_hides_no_lack_of_rights(tell, token):
    tell(service_report("web", token))

    tell(service_report("web"), problems=(FileProblem("/etc/services.d/a.json", "empty", kept=("web",)),))

    assert open_kinds() == ["service.stale", "service.unauthorized"]


def test_a_service_that_was_critical_only_by_its_hosts_check_is_not_said_to_be_dropped(token, tell):
    disk = (Check("disk", "disk", "ttl", "critical"),)
    tell(service_report("web", token, "passing"), node_checks=disk)

    tell(node_checks=disk)

    assert "has left the catalog" in Finding.objects.get(kind="service.down").resolution
