"""Planning and sending together, against a real mail server and a real receiver."""

from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from apps.alerts import deadman, sending
from apps.alerts.actions import save_route, send_test
from apps.alerts.health import why_alerting_is_down, why_alerts_are_stuck
from apps.alerts.models import Channel, Delivery, Notice, Route
from apps.alerts.planning import plan_alerts
from apps.core.actor import SYSTEM
from apps.findings.actions import acknowledge, mute, report
from apps.findings.kinds import Kind
from apps.findings.models import Finding, Silence
from apps.findings.observations import Deliberate
from tests.support.jobs import judge_services
from tests.support.receiver import Receiver
from tests.support.rows import make_agent, make_token, observation, report_in_full, service_report
from tests.support.smtp import MailServer, body, told_of
from trimtab_agent.shared import wire

OPS = "ops@example.org"
REMOVED, RETIRED = "It has left the catalog.", Deliberate("The host was retired.")


class ChoosyMailServer(MailServer):
    def __init__(self):
        super().__init__()
        self.refusals = {}  # by step, or by address

    async def handle_RCPT(self, server, session, envelope, address, options):
        refusal = self.refusals.get("RCPT") or self.refusals.get(address)
        return refusal or await super().handle_RCPT(server, session, envelope, address, options)

    async def handle_DATA(self, server, session, envelope):
        return self.refusals.get("DATA") or await super().handle_DATA(server, session, envelope)


@pytest.fixture
def smtp(settings):
    server = ChoosyMailServer().start()
    settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", server.port
    yield server
    server.stop()


@pytest.fixture
def route(smtp):
    return Route.objects.create(name="ops", recipients=[OPS])


@pytest.fixture
def receiver(route):
    with Receiver() as receiver:
        save_route(route, actor=SYSTEM, webhook_url=receiver.url)
        yield receiver


@pytest.fixture
def see(route, clock, monkeypatch):
    for channel in Channel:
        monkeypatch.setitem(sending._threads, channel, SimpleNamespace(start=lambda _, work: work()))

    def hold(observations, seconds, ended="", turns=2):
        """These are wrong, for so long. The grace period is 60 s."""
        report("test", observations, ended if callable(ended) else lambda _: ended)
        for _ in range(turns):
            clock.advance(seconds / turns)
            plan_alerts(clock.now)
            sending.start_sending()

    return hold


def subjects(smtp, address=OPS):
    return [mail["Subject"].removeprefix("[Trimtab] ") for mail in smtp.mail_for(address)]


def states(smtp, address=OPS):
    return [subject.partition(":")[0] for subject in subjects(smtp, address)]


def many(count, **fields):
    return [observation(f"service-{number}", **fields) for number in range(count)]


@pytest.mark.parametrize("step", ["RCPT", "DATA"])
@pytest.mark.parametrize("answer", ["554 Sender rejected", "451 Try later"])
def test_a_refused_mail_is_sent_again_and_alerting_is_down_until_then(see, smtp, step, answer):
    smtp.refusals[step] = answer
    see([observation()], 70)
    assert (answer in why_alerts_are_stuck(), answer in why_alerting_is_down()) == (True, True)
    assert not deadman.claim_ping()

    smtp.refusals.clear()
    see([observation()], 20)

    assert (states(smtp), why_alerts_are_stuck(), deadman.claim_ping()) == (["CRITICAL"], "", True)
    see([], 10)
    assert states(smtp) == ["CRITICAL", "CLEARED"]


@pytest.mark.parametrize("status", [400, 404, 500])
def test_a_refused_post_is_sent_again_and_the_mail_that_went_out_is_not(see, smtp, receiver, status):
    receiver.status = status
    see([observation()], 70)
    assert str(status) in why_alerting_is_down()

    receiver.status = 200
    see([observation()], 20)

    assert [call.event["type"] for call in receiver.calls] == ["alert.opened"] * 2
    assert (states(smtp), why_alerting_is_down()) == (["CRITICAL"], "")


@pytest.mark.one_stack
def test_the_pause_after_a_refusal_doubles_up_to_five_minutes(see, smtp):
    smtp.refusals["RCPT"] = "554 No"
    see([observation()], 1000, turns=100)
    queued = Delivery.objects.order_by("id").values_list("queued_uptime", flat=True)
    assert list(queued) == [60, 70, 90, 130, 210, 370, 670, 970]


def test_a_good_mail_about_something_else_ends_the_pause_but_not_the_warning(see, smtp, route, console):
    smtp.refusals["RCPT"] = "554 No"
    see([observation()], 300, turns=5)
    smtp.refusals.clear()

    send_test(route, actor=SYSTEM)
    sending.start_sending()

    page = console.get("/alert-routes/").text
    assert ("A finding has reached nobody by the mail of the route ops" in page, ">sent<" in page) == (True, False)
    assert not deadman.claim_ping()
    see([observation()], 1)
    assert (states(smtp), why_alerts_are_stuck()) == (["TEST", "CRITICAL"], "")


@pytest.mark.parametrize("ended", ["", RETIRED])
def test_the_end_of_what_nobody_was_told_of_is_not_sent(see, smtp, receiver, ended):
    smtp.refusals["RCPT"], receiver.status = "554 No", 400
    see([observation()], 60)
    smtp.refusals.clear()
    see([], 600, ended)
    assert (states(smtp), len(receiver.calls), Notice.objects.count()) == ([], 1, 0)


def test_a_clearing_that_waited_behind_a_refused_alert_is_not_sent(see, smtp, receiver):
    smtp.refusals["RCPT"], receiver.status = "451 Later", 503
    see([observation()], 60)
    see([], 10)
    smtp.refusals["RCPT"], receiver.status = "554 No", 400
    see([], 60)
    assert list(Delivery.objects.values_list("reason", "state")) == [("opened", "failed")] * 2


def test_muting_a_refused_alert_ends_its_tries(see, smtp, clock):
    smtp.refusals["RCPT"] = "554 No"
    see([observation()], 60)
    mute(Finding.objects.get(), clock.now + timedelta(hours=1), actor=SYSTEM)
    see([observation()], 600)
    assert (Delivery.objects.count(), Notice.objects.count()) == (1, 0)


def test_a_partly_refused_mail_names_the_address_until_it_takes_mail_again(see, smtp, route, api, console):
    route.recipients = [OPS, "dev@example.org"]
    save_route(route, actor=SYSTEM)
    smtp.refusals["dev@example.org"] = "550 No such mailbox"
    see([observation()], 70)

    page, why = console.get("/alert-routes/").text, "dev@example.org was refused: 550 No such mailbox"
    assert ("dev@example.org (refused)" in page, ">partial<" in page, ">sent<" in page) == (True, True, False)
    assert why in page
    assert api.get(f"/api/v1/alert-routes/{route.pk}/").json()["bounces"] == [
        {"address": "dev@example.org", "error": why}
    ]
    assert api.get("/api/v1/deliveries/").json()["results"][0]["recipients"] == [OPS]

    smtp.refusals.clear()
    see([], 10)
    assert (states(smtp), states(smtp, "dev@example.org")) == (["CRITICAL", "CLEARED"], [])
    see([observation()], 70)
    assert why_alerts_are_stuck() == ""


@pytest.mark.parametrize(("kept", "mailed"), [([], ["CRITICAL", "CLEARED"]), ([OPS], [])])
def test_an_open_alert_goes_to_new_recipients_once_all_who_got_it_have_left(see, smtp, route, kept, mailed):
    see([observation()], 70)
    route.recipients = ["new@example.org", *kept]
    save_route(route, actor=SYSTEM)
    see([observation()], 10)
    see([], 10)
    assert states(smtp, "new@example.org") == mailed


@pytest.mark.parametrize("ended", [REMOVED, RETIRED])
def test_an_end_without_a_cure_is_never_called_cleared(see, smtp, receiver, ended):
    see([observation()], 70)
    see([], 10, ended)

    mail, event = smtp.mail_for(OPS)[-1], receiver.calls[-1].event
    assert states(smtp) == ["CRITICAL", "ENDED"]
    for part in body(mail, "plain"), body(mail, "html"):
        assert (ended in part, "cleared" in part.lower()) == (True, False)
    assert (event["type"], event["data"]["findings"][0]["cured"]) == ("alert.ended", False)


def test_a_group_is_cleared_only_if_all_of_it_was_cured(see, smtp):
    see(many(3, group="one"), 70)
    see([], 10, lambda finding: REMOVED * (finding.subject == "service-2"))
    assert subjects(smtp)[1:] == ["ENDED: Zombie service: service-2 on web-1 and 2 more (3 findings)"]


@pytest.mark.parametrize(("ended", "mailed"), [(REMOVED, ["CRITICAL"]), (RETIRED, []), ("", [])])
def test_a_removal_inside_the_grace_period_is_alerted_once_unless_somebody_chose_it(see, smtp, ended, mailed):
    see([observation()], 30)
    see([], 600, ended, turns=5)
    assert (states(smtp), Notice.objects.count()) == (mailed, 0)
    assert all(REMOVED in body(mail, "plain") for mail in smtp.mail_for(OPS))


@pytest.mark.parametrize(("stays", "own"), [(0, []), (70, ["CRITICAL", "ENDED"])])
@pytest.mark.one_stack
def test_a_service_that_anothers_alert_names_as_a_change_has_its_end_mailed_if_its_own_alert_was(
    see, smtp, clock, stays, own
):
    agent, token = make_agent(), make_token('service_prefix "" { policy = "write" }')
    first, second = (service_report(name, token, "critical", file="") for name in ("first", "second"))
    report_in_full(agent, first, second)
    clock.advance(5)
    judge_services()
    see([], stays)
    report_in_full(agent, second, seq=2, acts=(wire.Act(1, "", wire.DEREGISTER, "first"),))
    judge_services()
    see([], 200, turns=4)

    mails = list(zip(states(smtp), smtp.mail_for(OPS), strict=True))
    assert [state for state, mail in mails if "first" in told_of(mail)] == own
    assert sorted(state for state, mail in mails if "first" in body(mail, "plain")) == ["CRITICAL", *own]


@pytest.mark.parametrize("was_told", [True, False])
def test_the_refused_news_of_a_removal_is_sent_again(see, smtp, was_told):
    see([observation()], 70 if was_told else 30)
    smtp.refusals["RCPT"] = "554 No"
    see([], 10, REMOVED)
    assert "reached nobody" in why_alerting_is_down()
    smtp.refusals.clear()
    see([], 600, turns=5)
    assert [REMOVED in body(mail, "plain") for mail in smtp.mail_for(OPS)] == [False] * was_told + [True]
    assert why_alerting_is_down() == ""


def test_a_removal_under_a_silence_stays_quiet_after_it(see, smtp, clock):
    Silence.objects.create(host="web-1", starts_at=clock.now, ends_at=clock.now + timedelta(seconds=60))
    see([observation()], 30)
    see([], 10, REMOVED)
    see([], 600)
    assert states(smtp) == []


def test_a_removal_does_not_lead_what_is_still_open(see, smtp):
    gone, there = many(2, group="one")
    see([gone, there], 30)
    see([there], 10, REMOVED)
    (mail,) = smtp.mail_for(OPS)
    assert "Remedy:  Approve it." in body(mail, "plain")
    assert f"service-0 on web-1. {REMOVED}" in body(mail, "plain")


@pytest.mark.parametrize("how", ["silenced", "acknowledged"])
def test_a_planned_stop_does_not_stand_for_a_crash(see, smtp, clock, how):
    planned, crashed = (
        observation(host, Kind.AGENT_SILENT, "silence", host=host) for host in ("a-planned", "b-crashed")
    )
    see([planned, crashed], 10)
    if how == "silenced":
        Silence.objects.create(host="a-planned", starts_at=clock.now, ends_at=clock.now + timedelta(hours=1))
    else:
        acknowledge(Finding.objects.get(host="a-planned"), actor=SYSTEM)
    see([planned, crashed], 60)
    (subject,) = subjects(smtp)
    assert subject.startswith("CRITICAL: Silent agent: b-crashed")


def test_a_flapping_cause_is_one_mail_though_its_findings_flap_at_different_times(see, smtp):
    faults = many(12, group="one port")
    for turn in range(24):
        see([each for number, each in enumerate(faults) if number <= turn and (turn + number) % 2], 10, turns=1)
    assert states(smtp) == ["FLAPPING"]


def test_a_flapping_warning_does_not_hide_a_critical_finding_of_its_cause(see, smtp):
    warning = observation("check", Kind.CHECK_FAILING, "one port")
    for faults in [[warning]] * 3 + [[warning, replace(warning, kind=Kind.SERVICE_DOWN)]] * 4:
        see(faults, 10)
        see([], 10)
    assert [subject.split(": ")[:2] for subject in subjects(smtp)] == [
        ["FLAPPING", "Failing check"],
        ["FLAPPING", "Service down"],
    ]


def test_a_storm_of_separate_causes_is_one_digest_that_names_each(see, smtp, receiver):
    see(many(40), 70)
    see([], 10)

    assert [subject[:29] for subject in subjects(smtp)] == [
        "CRITICAL: Digest of 40 causes",
        "CLEARED: Digest of 40 causes,",
    ]
    assert all(f"service-{number} on web-1" in told_of(smtp.mail_for(OPS)[0]) for number in range(40))
    opened, cleared = (call.event["data"] for call in receiver.calls)
    assert (len(opened["causes"]), opened["group"]) == (40, cleared["group"])


def test_beyond_its_ceiling_a_route_gets_a_digest_a_minute_and_misses_nothing(see, smtp, route):
    Route.objects.update(ceiling=2)
    for count in range(1, 16):
        see(many(count), 10, turns=1)
    see(many(15), 120, turns=12)

    assert ["Digest" in subject for subject in subjects(smtp)] == [False, False, False, True, True]
    texts = "".join(map(told_of, smtp.mail_for(OPS)))
    assert all(f"service-{number} on web-1" in texts for number in range(15))
    see(many(15), 600)
    see(many(17), 60)
    assert ["Digest" in subject for subject in subjects(smtp)[5:]] == [False, False]


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_clock_step_moves_no_grace_retry_or_reminder(see, smtp, clock, step):
    def sent_after(seconds):
        clock.step(step)
        see([observation()], seconds, turns=1)
        return states(smtp)

    Route.objects.update(repeat_seconds=100)
    assert (sent_after(1), sent_after(58), Delivery.objects.count()) == ([], [], 0)
    for answer, pause in ("451 Later", 1), ("554 No", 2):
        smtp.refusals["RCPT"] = answer
        sent_after(pause)
    smtp.refusals.clear()
    assert [sent_after(9), sent_after(1)] == [[], ["CRITICAL"]]
    assert [sent_after(99), sent_after(1)] == [["CRITICAL"], ["CRITICAL", "STILL CRITICAL"]]
    assert why_alerting_is_down() == ""


@pytest.mark.parametrize("step", [-3600, 3600])
@pytest.mark.one_stack
def test_a_clock_step_neither_hides_nor_repeats_flapping(see, smtp, clock, step):
    for faults in [[observation()], []] * 6:
        see(faults, 10)
        clock.step(step)
    assert states(smtp) == ["FLAPPING"]
