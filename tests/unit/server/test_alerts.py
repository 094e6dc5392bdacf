from datetime import timedelta

import pytest
from django.db import connection
from django.db.models.signals import post_init
from django.test.utils import CaptureQueriesContext

from apps.alerts import planning
from apps.alerts.actions import follow_default_route_setting, send_test
from apps.alerts.health import why_mail_is_not_going_out
from apps.alerts.models import Channel, Delivery, Notice, Route
from apps.alerts.planning import plan_mail
from apps.alerts.sending import send_in_order
from apps.core.actor import SYSTEM
from apps.findings import actions
from apps.findings.kinds import Kind
from apps.findings.models import Finding, Silence
from tests.support.rows import observation
from tests.support.smtp import MailServer, body


@pytest.fixture
def route():
    return Route.objects.create(name="ops", recipients=["ops@example.org"])


@pytest.fixture
def see(clock):
    def hold(observations, seconds):
        """These are wrong, for so long. The grace period is 60 s, and the planner takes a few turns meanwhile."""
        actions.report("test", observations)
        turns = min(seconds // 5, 4)
        for _ in range(turns):
            clock.advance(seconds / turns)
            plan_mail(clock.now)

    return hold


@pytest.fixture
def smtp(settings):
    server = MailServer()
    settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", server.port
    yield server
    server.stop()


def send_due_mail():
    send_in_order(Route.objects.get().pk, Channel.EMAIL)


def reasons():
    return list(Delivery.objects.order_by("id").values_list("reason", flat=True))


def test_one_mail_after_the_grace_period_and_one_on_clearing(route, see):
    see([observation()], 55)
    assert reasons() == []
    see([observation()], 300)
    assert reasons() == ["opened"]
    see([], 300)
    assert reasons() == ["opened", "cleared"]


def test_a_fault_that_ends_inside_the_grace_period_sends_nothing(route, see):
    see([observation()], 50)
    see([], 120)
    assert reasons() == []


def test_a_fault_that_keeps_coming_back_sends_one_flapping_mail_and_still_mails_if_it_stays(route, see):
    for _ in range(12):
        see([observation()], 20)
        see([], 20)
    assert reasons() == ["flapping"]
    assert Finding.objects.get().occurrences == 12

    see([observation()], 70)
    assert reasons() == ["flapping", "opened"]


def test_one_cause_is_one_mail_and_a_part_that_stays_open_hides_no_later_fault(route, see):
    first, second = observation("a", group="token"), observation("b", group="token")
    see([first], 30)
    see([first, second], 60)
    assert [mail.subject for mail in Delivery.objects.all()] == [
        "[Trimtab] CRITICAL: Zombie service: a on web-1 and 1 more (2 findings)"
    ]

    assert "- Zombie service: a on web-1\n  - Zombie service: b on web-1" in Delivery.objects.get().text

    see([second], 70)
    assert "1 more with this cause is still open" in Delivery.objects.first().text
    see([first, second], 70)
    assert reasons() == ["opened", "cleared", "opened"]


def test_routes_choose_by_environment_kind_and_severity(see):
    for name, rule in {
        "all": {},
        "staging": {"environments": ["staging"]},
        "checks": {"kinds": ["check.failing"]},
        "critical": {"severity": "critical"},
        "off": {"enabled": False},
    }.items():
        Route.objects.create(name=name, recipients=["ops@example.org"], **rule)

    see([observation("zombie", environment="staging"), observation("check", Kind.CHECK_FAILING)], 70)

    told = sorted((mail.route.name, mail.subject.split()[-3]) for mail in Delivery.objects.all())
    assert told == [
        ("all", "check"),
        ("all", "zombie"),
        ("checks", "check"),
        ("critical", "zombie"),
        ("staging", "zombie"),
    ]


def test_a_route_repeats_critical_findings_until_they_are_acknowledged(route, see):
    Route.objects.update(repeat_seconds=100)
    faults = [observation(), observation("check", Kind.CHECK_FAILING)]
    for _ in range(3):
        see(faults, 100)
        Delivery.objects.update(state="sent")
    assert reasons() == ["opened", "opened", "reminder", "reminder"]

    actions.acknowledge(Finding.objects.get(severity="critical"), actor=SYSTEM)
    see(faults, 300)
    assert len(reasons()) == 4


def test_a_mute_holds_mail_back_until_it_ends(route, see, clock):
    see([observation()], 5)
    actions.mute(Finding.objects.get(), clock.now + timedelta(seconds=200), actor=SYSTEM)
    see([observation()], 190)
    assert reasons() == []
    see([observation()], 20)
    assert reasons() == ["opened"]


@pytest.mark.parametrize(
    ("covers", "mailed"),
    [
        ({"host": "web-*"}, False),
        ({"labels": {"tier": "front"}}, False),
        ({"environment": "production"}, False),
        ({"host": "db-1"}, True),
        ({"environment": "production", "labels": {"tier": "back"}}, True),
    ],
)
def test_a_silence_set_ahead_covers_what_it_names(route, see, clock, covers, mailed):
    span = {"starts_at": clock.now + timedelta(seconds=30), "ends_at": clock.now + timedelta(hours=1)}
    actions.save_silence(Silence(**covers, **span), actor=SYSTEM)

    see([observation(labels={"tier": "front", "rack": "7"})], 70)

    assert bool(reasons()) == mailed


def test_markup_and_line_breaks_stay_text_in_mail(route, see, smtp):
    smtp.start()
    subject = "<b>é</b> =?utf-8?q?x?=\nBcc: other@example.org"
    see([observation(subject, cause='<script>alert("x")</script>')], 70)

    send_due_mail()

    (mail,) = smtp.mail_for("ops@example.org")
    assert mail["Bcc"] is None
    assert "<b>é</b> = ?utf-8?q?x?=" in mail["Subject"]
    assert '<script>alert("x")</script>' in body(mail, "plain")
    assert "&lt;script&gt;" in body(mail, "html")
    assert "<script>" not in body(mail, "html")
    assert "<b>é" not in body(mail, "html")


def test_mail_waits_in_order_while_the_mail_server_is_down(route, see, smtp, clock):
    see([observation()], 70)
    see([], 10)
    send_due_mail()
    assert "being retried" in why_mail_is_not_going_out()
    assert [mail.attempts for mail in Delivery.objects.order_by("id")] == [1, 0]

    smtp.start()
    clock.advance(30)
    send_due_mail()

    assert [mail["Subject"].split()[1] for mail in smtp.mail_for("ops@example.org")] == ["CRITICAL:", "CLEARED:"]
    assert why_mail_is_not_going_out() == ""


@pytest.mark.parametrize(("also", "state"), [([], "failed"), (["ops@example.org"], "sent")])
def test_a_refused_address_shows_in_the_log(smtp, also, state):
    smtp.start()
    send_test(Route.objects.create(name="ops", recipients=["nobody@example.org", *also]), actor=SYSTEM)

    send_due_mail()

    mail = Delivery.objects.get()
    assert (mail.state, mail.error) == (state, "nobody@example.org was refused: 550 No such mailbox")


def test_with_no_smtp_the_console_and_the_test_button_say_so(route, console, api):
    assert "Mail is not going out: TRIMTAB_EMAIL_URL is not set." in console.get("/").text
    assert api.post(f"/api/v1/alert-routes/{route.pk}/test/").status_code == 409


def test_the_default_route_follows_its_setting(settings):
    for addresses in (["a@example.org"], ["b@example.org"], []):
        settings.ALERT_TO = addresses
        follow_default_route_setting()
        assert [route.recipients for route in Route.objects.all()] == ([addresses] if addresses else [])


def test_a_turn_with_nothing_due_takes_no_lock_and_loads_no_finding(route, see, clock, monkeypatch):
    Route.objects.update(repeat_seconds=3600)
    told = [observation(f"service-{number}") for number in range(3)]
    see(told, 65)
    Delivery.objects.update(state="sent")
    see([*told, observation("within its grace")], 5)
    plan_mail(clock.now)
    loaded = []

    def note(instance, **_):
        loaded.append(instance)

    monkeypatch.setattr(planning, "writing", None)
    post_init.connect(note, Finding)
    with CaptureQueriesContext(connection) as queries:
        plan_mail(clock.now)
    post_init.disconnect(note, Finding)

    assert (loaded, len(queries)) == ([], 9)


def test_a_flood_is_told_in_short_writes_over_several_turns_and_each_finding_once(route, see, monkeypatch):
    monkeypatch.setattr(planning, "MOST_PER_WRITE", 2)
    monkeypatch.setattr(planning, "MOST_PER_TURN", 3)
    flood = [observation(f"service-{number}") for number in range(7)]
    see(flood, 60)
    assert len(reasons()) == 3
    see(flood, 15)
    see([], 20)
    assert reasons() == 7 * ["opened"] + 7 * ["cleared"]
    assert len({mail.subject for mail in Delivery.objects.all()}) == 14
    assert not Notice.objects.exists()


def test_what_another_worker_told_between_the_look_and_the_lock_is_not_told_again(route, see, clock, monkeypatch):
    see([observation()], 55)
    clock.advance(5)
    writing = planning.writing

    def after_the_other_worker():
        monkeypatch.setattr(planning, "writing", writing)
        plan_mail(clock.now)
        return writing()

    monkeypatch.setattr(planning, "writing", after_the_other_worker)
    plan_mail(clock.now)

    assert reasons() == ["opened"]
