import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone
from django.utils.html import escape
from drf_spectacular.generators import SchemaGenerator

from apps.alerts.actions import save_route
from apps.alerts.models import Delivery, Route
from apps.alerts.planning import plan_alerts
from apps.core import audit
from apps.core.actor import SYSTEM
from apps.core.periods import PeriodForm, parse_moment
from apps.findings.actions import report
from apps.findings.kinds import Kind
from apps.findings.models import Finding
from apps.hypervisors.actions.instances import delete_instance
from apps.services.models import Service
from tests.support.large_fleet import Fleet
from tests.support.puppet_reports import NODE, SECRET
from tests.support.puppet_site import PuppetSite
from tests.support.rows import make_agent, make_token, observation, report_in_full, service_report, writing_to
from tests.support.sites import event

pytestmark = pytest.mark.both_stacks
HOST = "host-00"


@pytest.fixture
def clock(clock, monkeypatch):
    """It dates rows too, whose defaults hold the real `timezone.now`."""
    monkeypatch.setattr(timezone, "datetime", type("Stopped", (datetime,), {"now": lambda tz: clock.now}))
    return clock


@pytest.fixture
def host(site, clock):
    """It has run its first revision, over an hour ago. Its runs go by the test's clock."""
    (host,) = site.add()
    site.push("one")
    run(host, clock)
    site.settle()
    report_in_full(host.agent)
    clock.advance(4000)
    return host


def run(host, clock, *events, seconds=1, slow_by=0, **fields):
    clock.advance(seconds)
    end = clock.now.timestamp() - slow_by
    host.events = lambda _: events
    host.run(started=end - seconds, finished=end, **fields)


def entries(api, path=f"hosts/{HOST}", **query):
    answer = api.get(f"/api/v1/{path}/timeline/", query)
    assert answer.status_code == 200, answer.json()
    return answer.json()["results"]


def texts(*args, **query):
    return [entry["text"] for entry in entries(*args, **query)]


def fail(**place):
    report("test", [observation(kind=Kind.CHECK_FAILING, **{"host": HOST} | place)])
    return Finding.objects.get(scope="test")


def changes(api, finding):
    return [each["text"] for each in api.get(f"/api/v1/findings/{finding.pk}/").json()["changes"]]


def test_it_merges_every_sort_newest_first_in_pages_and_periods(api, console, site, host, clock):
    since, revision = clock.now, site.push("two").short_revision
    run(host, clock, event())
    clock.advance(1)
    host.drift(event("pending", "corrective"))
    clock.advance(1)
    report_in_full(host.agent, service_report("web", make_token(writing_to("web")), "passing"), seq=2)
    clock.advance(1)
    finding = fail()
    clock.advance(1)
    api.post(f"/api/v1/hosts/{HOST}/noop/")
    clock.advance(1)
    (other,) = site.add()
    run(other, clock, event(path="/etc/elsewhere"))

    found = entries(api, since=since.isoformat())

    assert [each["kind"] for each in found] == ["action", "finding", "check", "drift", "run", "revision"]
    assert [each["text"] for each in found[1:]] == [
        "Failing check (web) opened: It is refused.",
        'The check "service:web" was added.',
        f"The file /etc/motd on {HOST} differs from its catalog (content).",
        f"A run of revision {revision} changed file /etc/motd.",
        f"Got revision {revision} of prod from Trimtab.",
    ]
    assert found[0]["text"].startswith("The host was put in noop by token ")
    assert found[1]["url"] == finding.get_absolute_url()
    assert [each for each in found if console.get(each["url"]).status_code != 200] == []
    assert "1 row<" in console.get(found[0]["url"]).text
    assert [each for page in (1, 2, 3) for each in entries(api, since="1h", page=page, page_size=2)] == found
    assert entries(api, since=found[3]["at"], until=found[2]["at"]) == found[2:4]
    assert entries(api, since="1h", kind=["run", "finding"]) == [found[1], found[4]]
    page = console.get(f"/hosts/{HOST}/timeline/").text
    assert [each for each in found if escape(each["text"]) not in page] == []


def test_runs_that_bring_no_news_are_left_out(api, host, clock):
    full, denied = (event("failed", "", message=why) for why in ("Disk full", "Denied"))
    partly = (event(path="/etc/a"), denied)
    for events in [(), (), (full,), (full,), (denied,), (), (denied,), partly, partly, ()]:
        run(host, clock, *events)

    assert [re.sub(r"A run of revision \w+ ", "", text) for text in texts(api, kind="run")] == [
        *["changed file /etc/a, and failed at file /etc/motd."] * 2,
        *["failed: file /etc/motd: Denied."] * 2,
        "failed: file /etc/motd: Disk full.",
    ]


def test_puppets_runs_are_named_by_resource_and_never_by_value(api, clock):
    puppet = PuppetSite(clock)
    for name in ("unchanged", "noop_pending", "noop_pending", "sensitive", "corrective"):
        puppet.run(name)

    corrective, _, pending = found = texts(api, f"hosts/{NODE}", kind="run")

    assert re.match(r"A Puppet run in \w+ put back File /", corrective)
    assert re.match(r"A Puppet noop run in \w+ left pending: File /", pending)
    assert SECRET not in str(found)


def test_a_hypervisor_tells_of_its_guests(api, cloud):
    cloud.add("hv-1")
    instance = cloud.launch()
    cloud.clock.advance(1)
    delete_instance(instance, actor=SYSTEM)
    cloud.settle()

    assert [text.removeprefix(f"The guest {instance} ") for text in texts(api, "hosts/hv-1", kind="guest")] == [
        "was deleted.",
        "was built.",
        f"was placed here: debian, {instance.size_in_words}.",
    ]


def test_a_service_has_its_own_entries_and_not_its_neighbours(api):
    agent, token = make_agent(), make_token(writing_to("web", "db"))
    for seq, status in enumerate(("passing", "critical"), 1):
        report_in_full(agent, *(service_report(name, token, status) for name in ("web", "db")), seq=seq)
    down = [observation(name, Kind.SERVICE_DOWN, host="", spans=["web-1"]) for name in ("web", "db")]
    report("test", [*down, observation("db"), observation("far", Kind.SERVICE_DOWN, host="", spans=["web-10"])])
    for name in ("web", "db"):
        audit.record(SYSTEM, "service.approve", name, host="web-1")

    found = texts(api, f"services/{Service.objects.get(name='web').pk}")

    assert found[:3] == [
        "The service web was approved by Trimtab.",
        "Service down (web) opened: It is refused.",
        'The check "service:web" went from passing to critical.',
    ]
    assert not re.search(r"\bdb\b", str(found))
    assert len(texts(api, "hosts/web-1", kind="finding")) == 3


def test_a_viewer_gets_no_action_and_nobody_a_value(api_as, console_as, host, clock):
    run(host, clock, event(before="hunter2", after="hunter2", diff="+hunter2", message="hunter2"))
    audit.record(SYSTEM, "host.order-pause", HOST, host=HOST, reason="<b>private</b>")
    finding = fail()
    for role, sees_actions in ("viewer", False), ("operator", True):
        api, console = api_as(role), console_as(role)
        pages = [console.get(path).text for path in (f"/hosts/{HOST}/timeline/", finding.get_absolute_url())]
        for shown in str(texts(api)), str(changes(api, finding)), *pages:
            assert ("private" in shown, "/etc/motd" in shown, "hunter2" in shown) == (sees_actions, True, False)
        assert "<b>" not in "".join(pages)


def test_what_was_done_to_its_environment_shows_from_when_the_host_came_into_it(api, api_as, console, site, clock):
    def act(method, path, body=None):
        clock.advance(1)
        assert getattr(api, method)(f"/api/v1/{path}/", body, format="json").status_code < 300

    site.add(environment="staging")
    site.add()
    act("post", "environments/prod/pause")
    act("patch", f"hosts/{HOST}", {"environment": "prod"})
    since = clock.now + timedelta(seconds=1)
    act("post", "environments/staging/pause")
    act("delete", "environments/prod/pause")
    act("patch", "environments/prod", {"variables": {"port": "hunter2"}})
    act("put", "environments/prod/secrets/DB", {"value": "hunter2"})
    act("post", "puppet/classes", {"environment": "prod", "classes": ["ntp"], "parameters": {"key": "hunter2"}})
    finding = fail()

    found = entries(api, since=since.isoformat(), kind="action")

    assert [each["text"].partition(" by ")[0] for each in found] == [
        "Puppet classes were given to the environment prod",
        "The secret DB in prod was set",
        "The settings of the environment prod were changed",
        "The environment prod was unpaused",
    ]
    assert ("port" in found[2]["text"], "hunter2" in str(found)) == (True, False)
    assert "environment.unpause" in console.get(found[3]["url"]).text
    assert "was paused" not in str(texts(api))
    assert changes(api, finding)[:3] == [each["text"] for each in found[:3]]
    assert texts(api_as("viewer"), kind="action") == changes(api_as("viewer"), finding) == []


def test_an_action_that_has_no_words_is_told_by_its_name(api):
    make_agent()
    audit.record(SYSTEM, "service.{0}", "{web}", host="web-1", reason="", id=7, forced=False)
    assert texts(api, "hosts/web-1")[0] == "service.{0} was done to {web} by Trimtab (forced: false)."


def test_a_halted_rollout_names_what_it_changed_on_the_hosts_that_it_harmed(api, console, site, host, clock):
    site.add()
    clock.advance(4000)
    revision = site.push("bad").short_revision
    run(host, clock, event(path="/etc/a"), event("failed", "", message="hunter2"))
    halt = Finding.objects.get(kind=Kind.ROLLOUT_HALTED)
    wanted = [
        f"{HOST}: A run of revision {revision} changed file /etc/a, and failed at file /etc/motd.",
        f"{HOST}: Got revision {revision} of prod from Trimtab.",
    ]

    assert changes(api, halt) == wanted
    assert wanted[0] in console.get(halt.get_absolute_url()).text
    clock.advance(60)
    site.push("fix")
    assert changes(api, halt) == wanted


def test_a_retired_host_keeps_its_timeline_and_an_unknown_one_has_none(api):
    make_agent()
    api.post("/api/v1/hosts/web-1/retire/")
    assert texts(api, "hosts/web-1", kind="action")[0].startswith("The host was retired by ")
    assert api.get("/api/v1/hosts/web-2/timeline/").status_code == 404


def test_a_finding_and_its_alert_name_the_run_that_was_still_going_when_it_opened(api, site, host, clock):
    save_route(Route(name="ops", recipients=["ops@example.org"]), actor=SYSTEM, webhook_url="http://127.0.0.1/")
    revision, began = site.push("two").short_revision, clock.now
    host.ask()
    audit.record(SYSTEM, "host.order-pause", HOST, host=HOST, reason="private")
    clock.advance(5)
    finding = fail()
    assert f"Got revision {revision} of prod from Trimtab. Its run has not been reported yet." in changes(api, finding)

    clock.now = began
    run(host, clock, event(), seconds=30)
    site.push("three")
    run(host, clock, event(path="/etc/later"))
    clock.advance(60)
    plan_alerts(clock.now)

    broke_it = f"A run of revision {revision} changed file /etc/motd. It took 30 s."
    assert changes(api, finding)[0] == broke_it
    mail, post = Delivery.objects.order_by("channel")
    assert json.loads(post.text)["data"]["changes"][0]["text"] == broke_it
    assert [words in mail.text for words in (broke_it, "/etc/later", "private")] == [True, False, False]


def test_a_slow_clock_does_not_make_the_fix_look_like_the_cause(api, site, host, clock):
    finding = fail()
    clock.advance(60)
    site.push("fix")
    run(host, clock, event(), slow_by=600)
    assert changes(api, finding) == []


def test_many_changes_of_one_sort_hide_no_other_and_a_finding_of_several_hosts_names_each(api, host, clock):
    run(host, clock, *(event(path=f"/etc/{name}") for name in "abcde"))
    clock.advance(1)
    for number in range(10):
        audit.record(SYSTEM, "service.register", number, host=HOST)

    found = changes(api, fail(host="", spans=[HOST]))

    assert len(found) == 5
    assert re.fullmatch(rf"{HOST}: A run .* changed file /etc/a, file /etc/b, file /etc/c and 2 more\.", found[-1])


def test_drift_that_is_seen_a_moment_late_explains_a_finding_but_not_itself(api, host, clock):
    finding = fail()
    clock.advance(2)
    host.drift(event("pending", "corrective"))
    drifted = Finding.objects.get(kind=Kind.RESOURCE_DRIFTED)
    assert (changes(api, finding), changes(api, drifted)) == ([drifted.cause], [])


def test_a_time_can_be_written_in_the_usual_ways(clock):
    clock.now = datetime(2027, 1, 31, 8, tzinfo=UTC)
    spellings = ["2027-01-31T06:00:00Z", "2027-01-31t06:00:00.000z", " 2027-01-31 06:00 ", "2027-01-31 06:00:00 UTC"]
    for text in [*spellings, "2027-01-31T07:00+01:00", "2027-01-31T07:00:00 01:00", "2h", "120m", "1h60m", "2 h"]:
        form = PeriodForm({"since": text})
        assert form.is_valid(), text
        assert form.cleaned_data["since"] == clock.now - timedelta(hours=2), text
    assert parse_moment("1w 1d") == parse_moment("now") - timedelta(days=8) == clock.now - timedelta(days=8)
    for text in (
        "0",
        "+2h",
        "1 30m",
        "yesterday",
        "2027-02-30",
        "1712121212000",
        "-2h",
        "999999999w",
        "0001-01-01T00:00+05:00",
        "2h\0",
    ):
        assert "is not a time. Give one like 2027" in PeriodForm({"since": text}).errors["since"][0]
    assert PeriodForm({"since": "1h", "until": "2h"}).errors == {
        "until": ["This is before since, which is 2027-01-31 07:00:00 UTC."]
    }


def test_every_history_takes_a_period_and_refuses_a_bad_one(api, console):
    fleet = Fleet(2, runs_a_host=2)
    keys = {"name": fleet.hosts[0], "key": Service.objects.earliest("pk").pk, "id": Finding.objects.earliest("pk").pk}
    paths = [
        path.format(**keys)
        for path, methods in SchemaGenerator().get_schema(public=True)["paths"].items()
        if "since" in [each["name"] for each in methods.get("get", {}).get("parameters", ())]
    ]
    wanted = {"runs", "findings", "audit", "check-changes", "deliveries", "rollouts", "rulings", "events", "timeline"}
    assert {path.split("/")[-2] for path in paths} >= wanted | {"test-boots", "unreadable-reports"}
    for path in paths:
        queries = ("", "since=7d&until=2100-01-01", "until=7d", "since=2100-01-01")
        every, *counts = (api.get(f"{path}?{query}").json()["count"] for query in queries)
        assert (every > 0, counts) == (True, [every, 0, 0]), path
        for query in ("until=noon", "since=1h&until=2h"):
            answer = api.get(f"{path}?{query}")
            assert (answer.status_code, list(answer.json())) == (400, ["until"]), path
    for path in "/runs/", f"/hosts/{fleet.hosts[0]}/timeline/":
        assert "is not a time" in console.get(f"{path}?since=noon").text
        assert "Nothing matches" in console.get(f"{path}?until=7d").text
