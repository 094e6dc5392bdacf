"""What the server makes of agents' reports of drift."""

import pytest

from apps.agents.actions import retire_host
from apps.agents.models import Agent
from apps.core.actor import SYSTEM
from apps.environments import tasks
from apps.environments.actions.secrets import set_secret
from apps.environments.models import HostConfig
from apps.environments.runs import orders
from apps.findings.models import Finding
from tests.support.sites import event

pytestmark = pytest.mark.both_stacks

EDIT = event("pending", "corrective", diff="-hotfix\n+managed\n")


@pytest.fixture
def host(site):
    site.push("managed")
    (host,) = site.add()
    host.drift(EDIT)
    return host


def finding():
    return Finding.objects.get(kind="resource.drifted", subject="/etc/motd")


def diff_for(api):
    return api.get(f"/api/v1/findings/{finding().pk}/").json()["details"]["events"][0]["diff"]


def test_the_diff_is_masked_and_only_for_operators(host, api_as, console_as):
    set_secret(host.host.environment, "PASSWORD", "hunter2", actor=SYSTEM)
    host.drift(event("pending", "corrective", diff="-hotfix hunter2\n"))

    assert [diff_for(api_as(role)) for role in ("operator", "viewer")] == ["-hotfix ***\n", ""]
    pages = [console_as(role).get(finding().get_absolute_url()).text for role in ("operator", "viewer")]
    assert ["hotfix" in page for page in pages] == [True, False]


def test_the_diff_is_erased_once_a_revision_marks_its_path_as_sensitive(site, host, api):
    site.push({"site.yaml": b"resources: [{type: file, path: /etc/motd, content: x, sensitive: true}]"})
    tasks.erase_secrets()
    assert diff_for(api) == ""

    host.drift(EDIT)

    assert diff_for(api) == ""


@pytest.mark.parametrize("said", [{"unknown": "It has no catalog."}, {"undecided": ("/etc/motd",)}])
def test_a_report_that_proves_nothing_leaves_the_finding_and_its_diff(host, api, said):
    host.drift(**said)
    assert (finding().is_open, diff_for(api)) == (True, EDIT.diff)

    host.drift()

    assert finding().cured


def test_going_away_is_no_cure(site, host, api):
    moved, unmanaged = site.add(2)
    for each in (moved, unmanaged):
        each.drift(EDIT)
    api.post("/api/v1/environments/", {"name": "lab"})
    api.patch(f"/api/v1/hosts/{moved.host}/", {"environment": "lab"})
    moved.drift(environment="lab")
    retire_host(host.host, actor=SYSTEM)
    HostConfig.objects.filter(host=unmanaged.host).update(managed=False)

    tasks.watch_environments()

    assert list(
        Finding.objects.filter(kind="resource.drifted").order_by("host").values_list("resolution", flat=True)
    ) == [
        "Its host was retired.",
        "Its host moved to lab.",
        "Its agent no longer runs with --configure.",
    ]


def test_the_same_drift_on_many_hosts_has_one_cause(site, host):
    same, other = site.add(2)
    same.drift(EDIT)
    other.drift(event("pending", "corrective", "/etc/issue"))

    groups = list(Finding.objects.filter(kind="resource.drifted").order_by("host").values_list("group", flat=True))

    assert groups[0] == groups[1] != groups[2]


def test_the_page_of_a_silent_host_does_not_say_that_it_is_unchanged(host, console):
    host.drift()
    Agent.objects.update(liveness="silent")

    assert "Its agent is not reporting." in console.get(host.host.get_absolute_url()).text


def test_a_run_of_the_environment_names_the_hosts_whose_hotfix_it_undoes(site, host, api):
    site.add(1)

    question = api.options(f"/api/v1/environments/{host.host.environment}/run/?ask=post").json()

    assert question["stakes"] == [f"Hosts with drift (1): {host.host}."]


def test_correct_now_names_all_that_it_puts_back_and_spares_a_later_hotfix(host, api):
    route = f"/api/v1/hosts/{host.host}/run/"
    question = api.options(f"{route}?ask=post").json()
    assert question["stakes"] == ["Drift on the host (1): /etc/motd."]

    host.drift(EDIT, event("pending", "corrective", "/etc/issue"))
    answer = api.post(f"{route}?seen={question['seen']}")

    assert (answer.status_code, host.is_due()) == (409, False)
    assert "(2): /etc/issue, /etc/motd." in answer.json()["detail"]


def test_on_drift_and_a_pause_reach_the_agent_without_a_run(host, api):
    assert api.patch("/api/v1/environments/prod/", {"on_drift": "sometimes"}).status_code == 400
    api.patch("/api/v1/environments/prod/", {"on_drift": "correct"})
    api.post(f"/api/v1/hosts/{host.host}/pause/", {"seconds": 60})
    given = orders.as_sent(host.host.pk)
    assert (given.on_drift, given.pause.seconds, host.is_due()) == ("correct", 60, False)

    host.drift(paused=True, pause_order=given.pause.id)

    assert (orders.as_sent(host.host.pk).pause, finding().cured) == (None, False)


def test_a_correction_is_history_and_does_not_mend_a_failed_run(host):
    host.report((event("failed", "", "/etc/other"),))

    host.report((event("changed", "corrective"),), trigger="drift")

    assert Finding.objects.get(kind="run.failed").is_open
    assert [run.trigger for run in host.host.runs.own()[:2]] == ["drift", "order"]
    assert HostConfig.of(host.host).last_run.state == "failed"
