"""Posts one delivery to its route's webhook."""

from django.utils import timezone

from apps.alerts import audience
from apps.alerts.channels.base import Outcome
from apps.alerts.http_client import NoAnswer, call
from apps.alerts.models import Delivery
from apps.alerts.signing import signed_headers

State = Delivery.State
_FINAL = {400, 410, 413, 422}  # a wrong address or secret can be put right, so other answers are not


def post(delivery: Delivery) -> Outcome:
    """The URL and secret are the route's present ones, so that correcting them frees what waits."""
    assert delivery.route is not None
    if not audience.includes_webhook(delivery):
        return Outcome(None)
    if delivery.route.webhook_is_lost:
        return Outcome(State.PENDING, "The webhook was stored under another secret key. Enter its URL again.")
    url, secret = delivery.route.webhook()
    body = delivery.text.encode()
    headers = signed_headers(secret, f"msg_{delivery.message_id.hex}", int(timezone.now().timestamp()), body)
    try:
        status = call("POST", url, body, {"Content-Type": "application/json", **headers})
    except NoAnswer as why:
        return Outcome(State.PENDING, f"The receiver {why}.")
    if 200 <= status < 300:
        return Outcome(State.SENT)
    hint = " Redirects are not followed." if 300 <= status < 400 else ""
    return Outcome(State.FAILED if status in _FINAL else State.PENDING, f"The receiver answered {status}.{hint}")
