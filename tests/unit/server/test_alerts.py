from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.db import connection
from django.db.models.signals import post_init
from django.test.utils import CaptureQueriesContext

from apps.alerts import planning, sending
from apps.alerts.actions import delete_route, follow_default_route_setting, save_route, send_test
from apps.alerts.health import why_alerts_are_stuck
from apps.alerts.models import Channel, Delivery, Notice, Route
from apps.alerts.planning import plan_alerts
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
            plan_alerts(clock.now)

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
    assert Delivery.objects.first().subject == "[Trimtab] CLEARED: Zombie service: a on web-1 (1 more still open)"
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
    assert "being retried" in why_alerts_are_stuck()
    assert [mail.attempts for mail in Delivery.objects.order_by("id")] == [1, 0]

    smtp.start()
    clock.advance(30)
    send_due_mail()

    assert [mail["Subject"].split()[1] for mail in smtp.mail_for("ops@example.org")] == ["CRITICAL:", "CLEARED:"]
    assert why_alerts_are_stuck() == ""


@pytest.mark.parametrize(("also", "state"), [([], "failed"), (["ops@example.org"], "sent")])
def test_a_refused_address_shows_in_the_log(smtp, also, state):
    smtp.start()
    send_test(Route.objects.create(name="ops", recipients=["nobody@example.org", *also]), actor=SYSTEM)

    send_due_mail()

    mail = Delivery.objects.get()
    assert (mail.state, mail.error) == (state, "nobody@example.org was refused: 550 No such mailbox")


@pytest.fixture
def full(smtp):
    """The addresses that the mail server puts off."""
    addresses, usual = {"full@example.org"}, smtp.handle_RCPT

    async def answer(server, session, envelope, address, options):
        return "452 Mailbox full" if address in addresses else await usual(server, session, envelope, address, options)

    smtp.handle_RCPT = answer
    smtp.start()
    return addresses


@pytest.fixture
def send_all(clock, monkeypatch):
    monkeypatch.setitem(sending._threads, Channel.EMAIL, SimpleNamespace(start=lambda _, work: work()))

    def turn():
        clock.advance(30)
        sending.start_sending()

    return turn


def headlines(smtp, address):
    return [mail["Subject"].split()[1] for mail in smtp.mail_for(address)]


def change(route, **fields):
    vars(route).update(fields)
    save_route(route, actor=SYSTEM)


def test_correcting_the_recipients_frees_what_waits(route, see, smtp, full, send_all):
    change(route, recipients=["full@example.org"])
    see([observation()], 70)
    send_all()
    assert "452" in why_alerts_are_stuck()

    change(route, recipients=["ops@example.org"])
    send_all()

    assert (headlines(smtp, "ops@example.org"), why_alerts_are_stuck()) == (["CRITICAL:"], "")
    assert Delivery.objects.get().recipients == ["ops@example.org"]


def test_a_recipient_who_is_put_off_gets_all_in_order_and_holds_up_nobody(route, see, smtp, full, send_all):
    change(route, recipients=["full@example.org", "nobody@example.org", "ops@example.org"], repeat_seconds=60)
    for observations, seconds in ([observation()], 70), ([observation()], 60):
        see(observations, seconds)
        send_all()
    see([], 10)
    full.clear()
    send_due_mail()
    assert headlines(smtp, "ops@example.org") == ["CRITICAL:", "STILL", "CLEARED:"]
    assert headlines(smtp, "full@example.org") == []

    send_all()

    assert headlines(smtp, "full@example.org") == ["CRITICAL:", "CLEARED:"]
    assert len(smtp.mail_for("ops@example.org")) == 3
    assert why_alerts_are_stuck().endswith("everyone. nobody@example.org was refused: 550 No such mailbox")


def test_removing_a_recipient_who_is_put_off_leaves_the_route_healthy(route, see, full, send_all):
    change(route, recipients=["full@example.org", "ops@example.org"])
    see([observation()], 70)
    send_all()
    assert "452" in why_alerts_are_stuck()

    change(route, recipients=["ops@example.org"])

    assert (Delivery.objects.first().state, why_alerts_are_stuck()) == ("failed", "")
    assert Notice.objects.count() == 1


@pytest.mark.parametrize(
    ("end", "words"),
    [
        (lambda route: change(route, enabled=False), "switched off"),
        (lambda route: delete_route(route, actor=SYSTEM), "deleted"),
        (lambda _: (Route.objects.update(from_settings=True), follow_default_route_setting()), "deleted"),
        (
            lambda route: (
                setattr(route, "recipients", []),
                save_route(route, actor=SYSTEM, webhook_url="http://a.invalid"),
            ),
            "recipients were removed",
        ),
    ],
)
def test_what_waits_fails_with_its_route(route, see, end, words):
    see([observation()], 70)
    end(route)
    mail = Delivery.objects.get()
    assert (mail.state, words in mail.error) == ("failed", True)


def test_an_alert_that_was_dropped_is_sent_afresh_and_one_that_went_out_is_not(route, see):
    see([observation("a")], 70)
    Delivery.objects.update(state="sent")
    see([observation("a"), observation("b")], 70)
    change(route, enabled=False)
    change(route, enabled=True)
    see([observation("a"), observation("b")], 5)
    assert Delivery.objects.get(state="pending").subject.endswith(": b on web-1")


@pytest.mark.parametrize("error", [UnicodeEncodeError("ascii", "pä", 1, 2, "no"), ValueError("no"), RuntimeError("no")])
def test_any_failure_to_connect_is_retried_and_quotes_no_password(route, smtp, monkeypatch, error):
    def fail(_):
        raise error

    monkeypatch.setattr("apps.alerts.channels.mail.EmailBackend.open", fail)
    send_test(route, actor=SYSTEM)
    send_due_mail()
    mail = Delivery.objects.get()
    assert (mail.state, mail.attempts, "xe4" in mail.error) == ("pending", 1, False)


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
    plan_alerts(clock.now)
    loaded = []

    def note(instance, **_):
        loaded.append(instance)

    monkeypatch.setattr(planning, "writing", None)
    post_init.connect(note, Finding)
    with CaptureQueriesContext(connection) as queries:
        plan_alerts(clock.now)
    post_init.disconnect(note, Finding)

    assert (loaded, len(queries)) == ([], 14)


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
        plan_alerts(clock.now)
        return writing()

    monkeypatch.setattr(planning, "writing", after_the_other_worker)
    plan_alerts(clock.now)

    assert reasons() == ["opened"]
