"""The ways in which an alert goes out. The rest of the app reaches them through NOTIFIERS."""

from collections.abc import Iterable

from apps.alerts.channels.base import Notifier
from apps.alerts.channels.mail import Mail
from apps.alerts.channels.webhook import Webhook
from apps.alerts.models import Channel, Route

NOTIFIERS: dict[str, Notifier] = {Channel.EMAIL: Mail(), Channel.WEBHOOK: Webhook()}


def of(route: Route, among: Iterable[Channel] = Channel) -> list[Channel]:
    return [channel for channel in among if NOTIFIERS[channel].is_on(route)]


def usable() -> list[Channel]:
    return [channel for channel in Channel if not NOTIFIERS[channel].why_unusable()]
