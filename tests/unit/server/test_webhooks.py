from unittest.mock import Mock

import pytest

from apps.alerts import channels, http_client, sending
from apps.alerts.actions import save_route, send_test
from apps.alerts.channels.base import Outcome
from apps.alerts.formats import trimtab
from apps.alerts.health import why_alerts_are_stuck
from apps.alerts.models import Channel, Delivery, Route
from apps.alerts.planning import plan_alerts
from apps.core.actor import SYSTEM
from apps.findings.actions import report
from apps.findings.models import Finding
from tests.support.edits import post_form
from tests.support.programs import free_port
from tests.support.receiver import Receiver
from tests.support.rows import as_stored, observation

ROUTES = "/api/v1/alert-routes/"
URL = "https://private-host.invalid/private-path"


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


def hooked(url, **fields):
    route = Route(name="ops", **fields)
    save_route(route, actor=SYSTEM, webhook_url=url)
    return route


def post_due(route):
    sending.send_in_order(route.pk, Channel.WEBHOOK)


def tried(route):
    (delivery,) = send_test(route, actor=SYSTEM)
    post_due(route)
    delivery.refresh_from_db()
    return delivery.state, delivery.error


def test_the_signature_matches_the_vector_of_the_standard_webhooks_libraries():
    secret, body = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", b'{"test": 2432232314}'
    headers = trimtab.signed_headers(secret, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, body)
    assert headers["webhook-signature"] == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


def test_posts_need_no_smtp_and_wait_in_order_under_one_id_while_the_receiver_fails(receiver, clock):
    route = hooked(receiver.url)
    for faults in ([observation("café")], []):
        report("test", faults)
        clock.advance(60)
        plan_alerts(clock.now, channels.usable())
    receiver.status = 503
    post_due(route)
    post_due(route)  # too soon
    assert why_alerts_are_stuck().endswith("is being retried. The receiver answered 503.")

    receiver.status = 200
    clock.advance(2)
    post_due(route)

    refused, opened, cleared = receiver.calls
    assert [call.event["type"] for call in receiver.calls] == ["alert.opened", "alert.opened", "alert.cleared"]
    assert refused.headers["webhook-id"] == opened.headers["webhook-id"] != cleared.headers["webhook-id"]
    assert int(opened.headers["webhook-timestamp"]) == int(refused.headers["webhook-timestamp"]) + 2
    assert all(call.is_signed_with(route.webhook_secret) for call in receiver.calls)
    assert (opened.path, opened.event["version"]) == ("/hook/private-path?key=private-key", 1)
    finding = Finding.objects.get()
    link = f"http://127.0.0.1:8000/findings/{finding.pk}/"
    assert opened.event["data"] == {
        "route": "ops",
        "title": "Zombie service: café on web-1",
        "severity": "critical",
        "group": finding.group,
        "url": link,
        "cure_url": f"{link}#cure",
        "changes": [],
        "count": 1,
        "still_open": 0,
        "causes": [{"title": "Zombie service: café on web-1", "severity": "critical", "count": 1, "url": link}],
        "findings": [
            {
                "id": finding.pk,
                "kind": "service.zombie",
                "severity": "critical",
                "state": "open",
                "host": "web-1",
                "subject": "café",
                "environment": "production",
                "url": link,
                "cause": "It is refused.",
                "remedy": "Approve it.",
                "resolution": "",
                "cured": None,
                "resolved_at": None,
                "opened_at": f"{finding.opened_at:%Y-%m-%dT%H:%M:%SZ}",
            }
        ],
    }
    assert why_alerts_are_stuck() == ""


@pytest.mark.parametrize(("status", "state"), [(307, "pending"), (401, "pending"), (410, "failed")])
def test_only_a_refusal_of_the_post_itself_is_final_and_no_redirect_is_followed(receiver, status, state):
    receiver.status = status
    assert tried(hooked(receiver.url))[0] == state
    assert len(receiver.calls) == 1
    assert f"The receiver answered {status}." in why_alerts_are_stuck()


def test_errors_name_the_cause_and_no_part_of_the_url(receiver, monkeypatch):
    def error_of(url, then=lambda: None):
        route = hooked(url)
        then()
        state, error = tried(route)
        route.delete()
        assert state == "pending"
        return error

    assert error_of(f"http://127.0.0.1:{free_port()}/x") == "The receiver cannot be reached: Connection refused."
    assert error_of(receiver.url.replace("http:", "https:")) == "The receiver failed the TLS handshake."
    receiver.answering.clear()
    monkeypatch.setattr(http_client, "TIME_LIMIT", 0.05)
    assert error_of(receiver.url) == "The receiver gave no answer within 0.05 s."
    assert "another secret key" in error_of(receiver.url, lambda: Route.objects.update(webhook_is_lost=True))


def test_what_waits_for_a_webhook_fails_once_that_is_removed(receiver):
    route = hooked(receiver.url, recipients=["ops@example.org"])
    send_test(route, actor=SYSTEM)
    save_route(route, actor=SYSTEM, webhook_url="")
    post_due(route)
    assert (Delivery.objects.get().state, receiver.calls) == ("failed", [])


def test_a_route_that_is_off_leaves_nothing_waiting_for_a_dead_webhook(clock):
    route = hooked(f"http://127.0.0.1:{free_port()}/")
    report("test", [observation()])
    clock.advance(60)
    plan_alerts(clock.now)
    route.enabled = False
    save_route(route, actor=SYSTEM)
    assert Delivery.objects.get().state == "failed"

    assert tried(route) == ("failed", "The receiver cannot be reached: Connection refused.")


def test_a_lost_webhook_shows_before_any_alert_is_due():
    route = hooked(URL)
    route.webhook_is_lost = True
    route.save()
    assert "route ops was stored under another secret key" in why_alerts_are_stuck()
    save_route(route, actor=SYSTEM, webhook_url=URL)
    assert why_alerts_are_stuck() == ""


def test_reminders_go_on_by_mail_while_the_webhook_is_down(clock):
    hooked(URL, recipients=["ops@example.org"], repeat_seconds=60)
    report("test", [observation()])
    for _ in range(3):
        clock.advance(60)
        plan_alerts(clock.now)
        Delivery.objects.filter(channel="email").update(state="sent")
    assert sorted(Delivery.objects.values_list("channel", "reason")) == [
        *(("email", "opened"), ("email", "reminder"), ("email", "reminder"), ("webhook", "opened"))
    ]


def test_a_sender_that_outlasts_its_lease_keeps_the_delivery(clock, monkeypatch):
    renewers, tries = [], []

    def slow(_, delivery):
        tries.append(delivery.pk)
        clock.advance(60)
        renewers.pop()()  # here, since a thread would share the test's connection
        post_due(route)  # as another worker would
        return Outcome(Delivery.State.SENT)

    route = hooked(URL)
    send_test(route, actor=SYSTEM)
    for_one_renewal = Mock(wait=Mock(side_effect=[False, True]))
    monkeypatch.setattr(sending, "threading", Mock(Event=lambda: for_one_renewal))
    monkeypatch.setattr(sending, "in_thread", lambda renew: renewers.append(renew) or Mock())
    monkeypatch.setattr(channels.NOTIFIERS[Channel.WEBHOOK], "send", slow)

    post_due(route)

    assert (len(tries), Delivery.objects.get().state) == (1, "sent")


def test_the_secret_is_shown_once_and_the_url_never(api, console):
    made = api.post(ROUTES, {"name": "ops", "webhook_url": URL}).json()
    secret, one = made["webhook_secret"], f"{ROUTES}{made['id']}/"
    assert Route.objects.get().webhook() == (URL, secret)
    (delivery,) = api.post(f"{one}test/").json()

    moved = api.patch(one, {"webhook_url": f"{URL}/2"})
    pages = ["/alert-routes/", f"/alert-routes/{made['id']}/", f"/deliveries/{delivery['id']}/"]
    shown = [moved, *map(api.get, (one, "/api/v1/audit/", "/api/v1/deliveries/")), *map(console.get, pages)]
    assert {each.status_code for each in shown} == {200}
    for text in (as_stored(Route), *(each.text for each in shown)):
        assert "private" not in text
        assert secret not in text
    assert api.patch(one, api.get(one).json()).status_code == 200
    assert Route.objects.get().webhook() == (f"{URL}/2", secret)

    renewed = api.patch(one, {"webhook_secret": ""}).json()["webhook_secret"]
    assert secret != renewed == Route.objects.get().webhook()[1]
    assert api.patch(one, {"webhook_secret": secret}).json()["webhook_secret"] is None
    assert Route.objects.get().webhook()[1] == secret


def test_the_form_makes_keeps_renews_and_removes_a_webhook(console):
    form = {"name": "ops", "recipients": "ops@example.org", "severity": "warning"}
    page = console.post("/alert-routes/new/", {**form, "webhook_url": URL})
    _, secret = Route.objects.get().webhook()
    assert secret in page.text
    edit = f"/alert-routes/{Route.objects.get().pk}/"
    assert post_form(console, edit, form).status_code == 302
    assert Route.objects.get().webhook() == (URL, secret)
    page = post_form(console, edit, {**form, "renew_secret": "on"})
    assert secret != Route.objects.get().webhook()[1] in page.text
    post_form(console, edit, {**form, "remove_webhook": "on"})
    assert Route.objects.values_list("sealed_webhook_url", "sealed_webhook_secret").get() == ("", "")


def test_a_bad_webhook_is_refused_by_field_and_only_an_admin_sets_one(api, api_as):
    bad_urls = ("ftp://private/", "http://", "http://private:99999/", "http://[private/", "http://a b/", URL * 60)
    for field, body in [
        *(("webhook_url", {"webhook_url": url}) for url in bad_urls),
        *(("webhook_secret", {"webhook_url": URL, "webhook_secret": s}) for s in ("private", "whsec_AAAA", "whsec_é")),
        ("webhook_url", {"webhook_secret": trimtab.new_secret()}),
        ("recipients", {}),
    ]:
        refusal = api.post(ROUTES, {"name": "ops", **body})
        assert (refusal.status_code, list(refusal.json())) == (400, [field]), body
        assert "private" not in refusal.text
    assert api_as("operator").post(ROUTES, {"name": "ops", "webhook_url": URL}).status_code == 403
    assert not Route.objects.exists()
