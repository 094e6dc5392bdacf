"""Planning and sending together, to real Alertmanager and to stand-ins for Slack and PagerDuty."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from types import SimpleNamespace

import pytest
from django.utils import timezone
from django.utils.http import http_date

from apps.agents.models import Host
from apps.alerts import sending
from apps.alerts.actions import delete_route, save_route, send_test
from apps.alerts.channels import webhook
from apps.alerts.formats import FORMATS
from apps.alerts.health import why_alerting_is_down, why_alerts_are_stuck
from apps.alerts.models import Channel, Delivery, Incident, Route
from apps.alerts.planning import plan_alerts
from apps.core import changes, clocks
from apps.core.actor import SYSTEM
from apps.core.timeline import merging
from apps.environments.secrets import quotes
from apps.findings.actions import acknowledge, mute, report, save_silence
from apps.findings.kinds import Kind
from apps.findings.models import Finding, Silence
from apps.findings.observations import Deliberate
from apps.operations.retention import expire_history
from tests.support.edits import post_form
from tests.support.pagers import Alertmanager, PagerDuty, Slack
from tests.support.receiver import Receiver
from tests.support.rows import as_stored, make_agent, observation
from tests.support.waiting import until

ROUTES = "/api/v1/alert-routes/"
KEY, OTHER_KEY = "private0" * 4, "private1" * 4
REMOVED, RETIRED = "It has left the catalog.", Deliberate("The host was retired.")
HOSTILE = '<!channel> <@U1> <http://a.invalid|b> &amp; *c* _d_ `e` {{ .F }} "g" \\ é 🔥'


@pytest.fixture(autouse=True)
def rests(monkeypatch):
    """The pauses between posts, which are noted and not taken."""
    monkeypatch.setitem(sending._threads, Channel.WEBHOOK, SimpleNamespace(start=lambda _, work: work()))
    monkeypatch.setattr(webhook, "sleep", (noted := []).append)
    return noted


def wait(seconds, turns=2):
    """Only Trimtab's own clock moves, since Alertmanager has the real date."""
    for _ in range(turns):
        clocks.advance(clocks.UPTIME, clocks.uptime() + seconds / turns)
        plan_alerts(timezone.now())
        sending.start_sending()


def see(observations, seconds=70, ended=""):
    """These are wrong, for so long. The grace period is 60 s."""
    report("test", observations, lambda _: ended)
    wait(seconds)


def add_route(webhook_format, url, **secrets):
    save_route(Route(name="ops", webhook_format=webhook_format), actor=SYSTEM, webhook_url=url, **secrets)


def edit(*, webhook_url=None, routing_key=None, **fields):
    route = Route.objects.get()
    vars(route).update(fields)
    save_route(route, actor=SYSTEM, webhook_url=webhook_url, routing_key=routing_key)


def cure_url(subject="web"):
    return f"http://127.0.0.1:8000/findings/{Finding.objects.get(subject=subject).pk}/#cure"


def many(count, **fields):
    return [observation(f"service-{number}", **fields) for number in range(count)]


@pytest.fixture
def pagerduty():
    with PagerDuty() as pagerduty:
        add_route("pagerduty", pagerduty.url, routing_key=KEY)
        yield pagerduty
    assert pagerduty.refusals == []


@pytest.fixture
def slack():
    with Slack() as slack:
        add_route("slack", slack.url)
        yield slack
    assert slack.refusals == []


@pytest.fixture
def alertmanager(tmp_path):
    with Receiver() as pager, Alertmanager(tmp_path, pager) as alertmanager:
        add_route("alertmanager", alertmanager.url)
        yield alertmanager
    assert not Delivery.objects.filter(state="failed").exists()


def test_a_cause_is_triggered_acknowledged_and_resolved(pagerduty, rests):
    faults = [replace(observation(name, group="token"), service="Web") for name in ("web", "web-2")]
    see(faults)
    (incident,) = pagerduty.incidents
    assert (incident.details["cause"], incident.details["cure"]) == ("It is refused.", "Approve it.")
    trigger = incident.events[0]
    assert trigger["links"] == [{"href": cure_url(), "text": "Open the cure"}]
    assert trigger["payload"].items() >= {("source", "web-1"), ("component", "web"), ("severity", "critical")}

    acknowledge(Finding.objects.get(subject="web"), actor=SYSTEM)
    wait(10)
    assert incident.state == "acknowledged"

    see([])
    assert [each["event_action"] for each in incident.events] == ["trigger", "acknowledge", "resolve"]
    assert incident.summary.startswith("CLEARED: ")
    assert (rests, Incident.objects.count()) == ([0.5] * 3, 0)


def test_an_incident_takes_in_later_findings_and_lasts_until_the_last_has_cleared(pagerduty):
    first, second = many(2, group="token")
    see([first])
    see([first, second])
    see([second], 140)
    assert pagerduty.states == ["triggered"]
    see([])
    assert pagerduty.states == ["resolved"]
    see([first])
    assert pagerduty.states == ["resolved", "triggered"]


def test_an_incident_follows_its_findings_to_another_cause_and_leaves_the_old_one_free(pagerduty):
    see([observation("a", group="old")])
    regrouped = [observation("a", group="new"), observation("b", group="new")]
    see(regrouped)
    assert pagerduty.states == ["triggered"]
    see([*regrouped, observation("c", group="old")])
    see([observation("c", group="old")])
    assert pagerduty.states == ["resolved", "triggered"]


def test_a_warning_that_turns_critical_pages_again(pagerduty):
    warning = observation("check", Kind.CHECK_FAILING, group="web")
    see([warning])
    acknowledge(Finding.objects.get(), actor=SYSTEM)
    see([warning, observation("web", Kind.SERVICE_DOWN)])
    old, new = pagerduty.incidents
    assert (old.state, "became critical" in old.details["note"]) == ("resolved", True)
    assert (new.state, new.events[0]["payload"]["severity"]) == ("triggered", "critical")
    see([])
    assert new.state == "resolved"


def test_past_the_ceiling_each_cause_is_still_its_own_incident(pagerduty):
    edit(ceiling=2)
    faults = many(4)
    see(faults)
    acknowledge(Finding.objects.get(subject="service-1"), actor=SYSTEM)
    see(faults[1:], 10)
    assert {each.events[0]["links"][0]["href"]: each.state for each in pagerduty.incidents} == {
        cure_url("service-0"): "resolved",
        cure_url("service-1"): "acknowledged",
        cure_url("service-2"): "triggered",
        cure_url("service-3"): "triggered",
    }


def test_a_storm_holds_up_no_critical_cause_as_it_begins_or_ends(pagerduty, monkeypatch):
    monkeypatch.setattr(FORMATS["pagerduty"], "most_waiting", 2)
    storm, first, second = many(9, kind=Kind.CHECK_FAILING), observation("first"), observation("second")

    def posts_before(subject):
        events = [call.event for call in pagerduty.calls]
        return next(number for number, each in enumerate(events) if each["client_url"] == cure_url(subject))

    pagerduty.outage = 503, {}
    see(storm, 140)
    see([*storm, first], 140)
    pagerduty.outage = None
    pagerduty.calls.clear()
    wait(180, turns=6)
    assert (posts_before("first"), pagerduty.states) == (2, ["triggered"] * 10)

    pagerduty.outage = 503, {}
    see([first], 10)
    see([first, second], 140)
    pagerduty.outage = None
    pagerduty.calls.clear()
    wait(180, turns=6)
    assert (posts_before("second"), pagerduty.states.count("resolved")) == (2, 9)


@pytest.mark.parametrize("stays", [False, True])
def test_flapping_is_one_incident_which_resolves_once_it_is_calm(pagerduty, stays):
    for _ in range(4):
        see([observation()], 20)
        see([], 20)
    assert (pagerduty.states, pagerduty.incidents[0].summary.split()[0]) == (["triggered"], "FLAPPING:")
    if stays:
        see([observation()], 70)
        wait(700)
        assert pagerduty.states == ["triggered"]
    see([], 700)
    assert pagerduty.states == ["resolved"]


def test_what_no_longer_matches_stays_open_and_resolves_when_it_clears(pagerduty):
    see([observation()])
    edit(kinds=["run.failed"], name="renamed")
    wait(100)
    assert pagerduty.states == ["triggered"]
    see([])
    assert pagerduty.states == ["resolved"]


def silence(host):
    save_silence(Silence(host=host, ends_at=timezone.now() + timedelta(days=1)), actor=SYSTEM)
    wait(10)


def test_a_mute_stops_the_escalation_and_what_outlasts_it_pages_again(pagerduty):
    see([observation()])
    mute(Finding.objects.get(), timezone.now() + timedelta(days=1), actor=SYSTEM)
    wait(100, turns=4)
    assert [call.event["event_action"] for call in pagerduty.calls] == ["trigger", "acknowledge"]
    mute(Finding.objects.get(), None, actor=SYSTEM)
    wait(10)
    assert pagerduty.states == ["resolved", "triggered"]
    assert pagerduty.incidents[0].summary.startswith("ENDED without a cure")


def test_a_silence_stops_it_only_if_it_covers_all_and_hides_no_host_that_joins(pagerduty):
    faults = [observation(host=host) for host in ("web-1", "web-2", "db-1")]
    see(faults[:2])
    silence("web-1")
    assert pagerduty.states == ["triggered"]
    silence("web-2")
    assert pagerduty.states == ["acknowledged"]
    see(faults)
    wait(10)
    assert pagerduty.states == ["resolved", "triggered"]


@pytest.mark.parametrize(("is_cured", "state"), [(True, "resolved"), (False, "acknowledged")])
def test_the_end_of_a_silence_does_not_page_for_what_is_cured_or_acknowledged(pagerduty, is_cured, state):
    see([observation()])
    silence("web-1")
    if is_cured:
        report("test", [])
    else:
        acknowledge(Finding.objects.get(), actor=SYSTEM)
    Silence.objects.all().delete()
    wait(4, turns=4)
    assert (pagerduty.states, pagerduty.incidents[0].summary.startswith("CLEARED")) == ([state], is_cured)


@pytest.mark.parametrize("ended", [REMOVED, RETIRED])
def test_going_away_is_not_called_a_recovery_even_if_the_rest_is_cured(pagerduty, ended):
    gone, cured = many(2, group="token")
    see([gone, cured])
    see([cured], 140, ended)
    see([])
    (incident,) = pagerduty.incidents
    assert (incident.state, incident.summary.partition(":")[0]) == ("resolved", "ENDED without a cure")
    assert ended in incident.details["note"]


def test_what_vanishes_inside_its_grace_rings_for_a_while_and_then_resolves(pagerduty):
    see([observation()], 10)
    see([], 600, REMOVED)
    (incident,) = pagerduty.incidents
    assert (incident.state, incident.details["ended"]) == ("triggered", REMOVED)
    wait(900)
    assert (pagerduty.states, incident.summary.partition(":")[0]) == (["resolved"], "ENDED without a cure")


LEAVING = {
    "off": lambda: edit(enabled=False),
    "deleted": lambda: delete_route(Route.objects.get(), actor=SYSTEM),
    "emptied": lambda: edit(webhook_url="", recipients=["ops@example.org"]),
}


@pytest.mark.parametrize("how", LEAVING)
def test_a_route_that_leaves_resolves_its_incidents_and_those_whose_resolve_was_waiting(pagerduty, how):
    stays, clears = many(2)
    see([stays, clears])
    pagerduty.outage = 503, {}
    see([stays], 10)
    LEAVING[how]()
    wait(60)
    assert KEY not in as_stored(Delivery)
    pagerduty.outage = None
    wait(60)

    assert pagerduty.states == ["resolved", "resolved"]
    assert sorted(each.summary.split()[0] for each in pagerduty.incidents) == ["CLEARED:", "ENDED"]
    assert [each for each in Delivery.objects.all() if each.sealed_receiver] == []


def test_a_route_that_is_switched_off_and_on_again_pages_anew(pagerduty):
    see([observation()])
    edit(enabled=False)
    edit(enabled=True)
    wait(10)
    assert sorted(pagerduty.states) == ["resolved", "triggered"]


def test_a_new_routing_key_takes_over_what_is_open(pagerduty):
    see([observation()])
    edit(routing_key=OTHER_KEY)
    wait(10)
    assert [(each.identity[0], each.state) for each in pagerduty.incidents] == [
        (KEY, "resolved"),
        (OTHER_KEY, "triggered"),
    ]


def test_a_dead_former_receiver_holds_up_nothing_and_is_given_up(pagerduty):
    see([observation()])
    pagerduty.outage = 503, {}
    with Slack() as slack:
        edit(webhook_format="slack", webhook_url=slack.url)
        wait(400)
        assert (len(slack.messages), why_alerts_are_stuck(), why_alerting_is_down()) == (1, "", "")
        wait(3600)
    assert Delivery.objects.get(state="failed").error.endswith("resolve it by hand.")
    assert not Route.objects.get().has_routing_key


def test_a_refused_trigger_is_sent_again_as_the_same_incident(pagerduty):
    pagerduty.outage = 400, {}
    see([observation()])
    assert "Check the routing key." in why_alerts_are_stuck()
    pagerduty.outage = None
    wait(60)
    assert len({call.event["dedup_key"] for call in pagerduty.calls}) == 1
    see([])
    assert (pagerduty.states, why_alerts_are_stuck()) == (["resolved"], "")


@pytest.mark.parametrize("enabled", [True, False])
def test_a_test_rings_for_a_minute_and_then_resolves(pagerduty, enabled):
    edit(enabled=enabled)
    send_test(Route.objects.get(), actor=SYSTEM)
    wait(20)
    assert pagerduty.states == ["triggered"]
    wait(60)
    assert (pagerduty.states, Incident.objects.count()) == (["resolved"], 0)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        (lambda: "120", 120),
        (lambda: http_date(timezone.now().timestamp() + 120), 120),
        (lambda: "9" * 400, 900),
        (lambda: "soon", 2),
    ],
)
@pytest.mark.one_stack
def test_retry_after_is_kept_to(slack, header, seconds):
    slack.outage = 429, {"Retry-After": header()}
    send_test(Route.objects.get(), actor=SYSTEM)
    wait(0)
    slack.outage = None
    wait(seconds - 1)
    assert len(slack.calls) == 1
    wait(7)
    assert slack.messages[0].text.startswith("TEST: The route ops works")


@pytest.mark.one_stack
def test_slack_gets_cause_cure_and_link_and_at_most_one_post_a_second(slack, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setitem(sending._threads, Channel.WEBHOOK, SimpleNamespace(start=lambda _, work: work()))
    see([replace(observation(), remedy="Run: reload web", commands=["reload web"]), observation("db")])
    message = next(each for each in slack.messages if each.links == [cure_url()])
    assert "Cause\nIt is refused.\nCure\nRun:\nreload web\n" in message.text
    assert [later - earlier >= 1 for earlier, later in pairwise(slack.arrivals)] == [True]


@pytest.mark.parametrize(("ended", "words"), [("", "CLEARED: "), (REMOVED, "ENDED without a cure: ")])
@pytest.mark.one_stack
def test_slack_is_told_how_it_ended(slack, ended, words):
    see([observation()])
    see([], ended=ended)
    text = slack.messages[1].text
    assert (text.startswith(words), ended in text, "Approve it." in text) == (True, True, False)


@pytest.mark.parametrize(
    ("ends_of_the_run", "words"),
    [
        ({"with": ""}, "ENDED: Halted rollout: prod (2 findings). ann rolled it back to revision 3f9c2ab."),
        ({"after": ""}, "CLEARED: Failed run: web-1"),
        ({"before": RETIRED}, "ENDED without a cure: Halted rollout: prod"),
        ({"with": RETIRED}, "ENDED without a cure: Halted rollout: prod (2 findings)"),
        ({"after": RETIRED}, "ENDED without a cure: Failed run: web-1"),
    ],
)
@pytest.mark.one_stack
def test_a_rollback_is_told_as_neither_a_cure_nor_the_lack_of_one(pagerduty, ends_of_the_run, words):
    report("run", [observation("web-1", Kind.RUN_FAILED, "runs")])
    see([observation("prod", Kind.ROLLOUT_HALTED, "runs", host="")])
    for turn in ("before", "with", "after"):
        if turn in ends_of_the_run:
            report("run", [], lambda _, turn=turn: ends_of_the_run[turn])
        if turn == "with":
            report("test", [], lambda _: Deliberate("ann rolled it back to revision 3f9c2ab."))
        wait(140)

    assert [(each.state, each.summary) for each in pagerduty.incidents] == [("resolved", words)]


def test_a_service_that_is_down_with_its_host_leaves_the_incident_that_hosts_labels(pagerduty):
    down = observation("redis", Kind.SERVICE_DOWN, "absent", host="", environment="", spans=["web-1", "web-2"])
    see([observation("web-1", Kind.AGENT_SILENT, "absent", labels={"tier": "data"}), down])

    labels = Incident.objects.get().labels
    assert labels.items() >= {("host", "web-1"), ("environment", "production"), ("label_tier", "data")}


@pytest.mark.one_stack
def test_an_archived_channel_is_named(slack):
    slack.outage = 410, {}
    see([observation()])
    assert "The channel is archived." in why_alerts_are_stuck()


@pytest.mark.one_stack
def test_users_text_stays_text_in_slack(slack):
    edit(name="<!here>")
    see([replace(observation(HOSTILE, cause=HOSTILE), remedy=HOSTILE)])
    (message,) = slack.messages
    assert (message.mentions, message.links, message.text.count(HOSTILE)) == ([], [cure_url(HOSTILE)], 4)


@pytest.mark.one_stack
def test_users_text_stays_text_in_pagerduty(pagerduty):
    see([observation(HOSTILE + "\n", cause=HOSTILE)])
    (incident,) = pagerduty.incidents
    assert (HOSTILE in incident.summary, "\n" in incident.summary, incident.details["cause"]) == (True, False, HOSTILE)


@pytest.mark.parametrize(("receiver", "group"), [("slack", "one"), ("slack", None), ("pagerduty", "one")])
@pytest.mark.one_stack
def test_the_longest_texts_and_largest_digests_fit(request, receiver, group):
    receiver, text = request.getfixturevalue(receiver), "&<🔥" * 20_000
    see([replace(observation(f"{n}{text[:1500]}", group=group, cause=text), remedy=text) for n in range(40)])
    assert len(receiver.arrivals) == 1


@pytest.mark.parametrize("receiver", ["slack", "pagerduty", "alertmanager"])
@pytest.mark.one_stack
def test_each_format_says_what_changed_just_before(request, receiver):
    request.getfixturevalue(receiver)
    edit(severity="critical")
    see([observation("/etc/app.conf", Kind.RESOURCE_DRIFTED, cause="/etc/app.conf was edited."), observation()])
    assert "UTC  /etc/app.conf was edited." in Delivery.objects.get(state="sent").text


@pytest.mark.parametrize(("receiver", "ceiling", "looks"), [("pagerduty", 30, 3), ("slack", 30, 3), ("slack", 1, 1)])
def test_what_changed_is_looked_up_once_for_all_routes_and_outside_the_write_lock(
    request, monkeypatch, receiver, ceiling, looks
):
    request.getfixturevalue(receiver)
    is_locked = []
    edit(ceiling=ceiling)
    with Receiver() as other:
        save_route(Route(name="other", ceiling=ceiling), actor=SYSTEM, webhook_url=other.url)
        monkeypatch.setattr(
            merging, "changes_before", lambda *_, **__: is_locked.append(bool(changes._write.get(None))) or []
        )
        see(many(3))
    assert is_locked == [False] * looks


def test_what_is_marked_sensitive_later_is_erased_from_slacks_escaped_posts_too(slack):
    see([observation(kind=Kind.RUN_FAILED, cause="command a && b: hunter2")])
    assert "hunter2" in Delivery.objects.get().text
    quotes.erase("production", ["command:a && b"])
    assert "hunter2" not in Delivery.objects.get().text


@pytest.mark.one_stack
def test_alertmanager_has_labels_to_route_by_and_users_text_as_it_is(alertmanager):
    see([replace(observation(cause=HOSTILE, labels={"app.example/tier-1": HOSTILE, "empty": ""}), service="web")])
    (alert,) = alertmanager.firing()
    assert alert["labels"] == {
        "alertname": "service.zombie",
        "severity": "critical",
        "source": "trimtab",
        "route": "ops",
        "host": "web-1",
        "service": "web",
        "environment": "production",
        "label_app_example_tier_1": HOSTILE,
        "incident": Incident.objects.get().key,
    }
    assert alert["annotations"].items() >= {("cause", HOSTILE), ("cure", "Approve it.")}
    assert alert["generatorURL"] == cure_url()
    assert datetime.fromisoformat(alert["endsAt"]) > datetime.now(UTC) + timedelta(hours=23), "it outlasts Trimtab"

    until(lambda: alertmanager.passed_on("firing"))
    see([], ended=REMOVED)
    assert alertmanager.firing() == []
    resolved = until(lambda: alertmanager.passed_on("resolved"))[0]
    assert resolved["annotations"]["summary"].startswith("ENDED without a cure")


def test_alertmanager_gets_no_digest_and_has_all_again_after_a_restart_however_old(alertmanager):
    faults = [*many(40), observation("also", group="service-0")]
    see(faults)
    see(faults[1:-2] + faults[-1:], 140)
    before = {each["fingerprint"]: each["annotations"]["summary"] for each in alertmanager.firing()}
    assert len(before) == 39
    assert "STILL CRITICAL: Zombie service: also on web-1" in before.values()
    Delivery.objects.update(created_at=timezone.now() - timedelta(days=400))
    expire_history()

    alertmanager.restart()
    assert alertmanager.firing() == []
    wait(90, turns=3)

    assert {each["fingerprint"]: each["annotations"]["summary"] for each in alertmanager.firing()} == before
    assert Delivery.objects.filter(reason="resent").count() == 1
    edit(enabled=False)
    wait(60)
    assert alertmanager.firing() == []


@pytest.mark.one_stack
def test_alertmanager_passes_a_test_on_and_then_resolves_it(alertmanager):
    send_test(Route.objects.get(), actor=SYSTEM)
    wait(10)
    assert until(lambda: alertmanager.passed_on("firing"))[0]["labels"]["alertname"] == "test"
    wait(60)
    assert alertmanager.firing() == []


def test_routes_choose_by_label_and_service_and_their_form_names_what_they_would_get(console):
    front = {"tier": "front", "1": "true"}
    faults = [
        replace(observation("web-a", labels=front), service="Web"),
        replace(observation("web-b", labels={"tier": "Front"}), service="web"),
        observation("disk", labels=front),
    ]
    report("test", faults)

    def subjects(**fields):
        return sorted(Route(**fields).wanted().values_list("subject", flat=True))

    assert subjects(labels=front) == ["disk", "web-a"]
    assert subjects(labels={"tier": "front", "rack": "7"}) == []
    assert subjects(services=["WEB", "db"]) == ["web-a", "web-b"]
    shown = console.post(
        "/alert-routes/new/?matches", {"severity": "warning", "labels": "tier=front", "services": "web"}
    )
    assert shown.json()["text"] == "Open findings that it matches: 1. Zombie service: web-a on web-1."


def test_a_finding_with_no_host_goes_to_the_routes_of_the_hosts_that_it_concerns():
    for name, labels in {"web-1": {"tier": "front"}, "web-2": {"rack": "7"}, "db-1": {"tier": "db"}}.items():
        Host.objects.filter(pk=make_agent(name).host_id).update(labels=labels)
    environment = Host.objects.get(name="web-1").environment.name
    faults = [
        observation("down", Kind.SERVICE_DOWN, host="", environment=environment, spans=["web-1", "web-2"]),
        observation("halted", Kind.ROLLOUT_HALTED, host="", environment=environment),
        observation("elsewhere", Kind.ROLLOUT_HALTED, host="", environment="staging"),
        observation("image", Kind.IMAGE_QUARANTINED, host="", environment=""),
    ]
    report("test", faults)

    def subjects(**labels):
        return sorted(Route(labels=labels).wanted().values_list("subject", flat=True))

    assert subjects(tier="front") == subjects(rack="7") == ["down", "halted"]
    assert subjects(tier="db") == ["halted"]
    assert subjects(tier="front", rack="7") == []
    report("test", [], lambda _: REMOVED)
    assert subjects(tier="front") == ["down", "halted"], "a vanishing is news too"


def test_the_routing_key_is_sealed_never_shown_and_kept_by_an_edit(api, console):
    url = "https://events.invalid/"
    made = api.post(ROUTES, {"name": "ops", "webhook_format": "pagerduty", "webhook_url": url, "routing_key": KEY})
    one, page = f"{ROUTES}{made.json()['id']}/", f"/alert-routes/{made.json()['id']}/"
    assert (made.json()["has_routing_key"], made.json()["webhook_secret"]) == (True, None)
    api.post(f"{one}test/")
    assert api.patch(one, api.get(one).json()).status_code == 200
    assert post_form(console, page, {"name": "ops", "severity": "critical"}).status_code == 302
    assert Route.objects.get().receiver.routing_key == KEY

    shown = [made, *map(api.get, (one, "/api/v1/audit/", "/api/v1/deliveries/")), console.get(page)]
    assert "private" not in as_stored(Route) + as_stored(Delivery) + "".join(each.text for each in shown)
    assert api.patch(one, {"webhook_url": f"{url}2"}).json() == {
        "routing_key": ["A new URL needs the routing key again."]
    }


@pytest.mark.one_stack
def test_a_setting_that_does_not_suit_the_format_is_refused_by_field(api):
    for field, body in [
        ("routing_key", {"webhook_format": "pagerduty"}),
        ("routing_key", {"webhook_format": "pagerduty", "routing_key": "private key"}),
        ("routing_key", {"routing_key": KEY}),
        ("webhook_secret", {"webhook_format": "slack", "webhook_secret": "whsec_" + "A" * 44}),
        ("webhook_format", {"webhook_format": "teams"}),
        ("labels", {"labels": {"a b": "c"}}),
        ("services", {"services": ["web-*"]}),
    ]:
        refusal = api.post(ROUTES, {"name": "ops", "webhook_url": "https://hooks.invalid/", **body})
        assert (refusal.status_code, list(refusal.json()), "private" in refusal.text) == (400, [field], False)
