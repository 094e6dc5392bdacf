"""Alerts by mail, through the SMTP server."""

import contextlib
import smtplib
from dataclasses import replace
from email.utils import parseaddr
from typing import Any

from django.conf import settings
from django.core.mail import EmailMultiAlternatives
from django.core.mail.backends.smtp import EmailBackend
from django.core.mail.message import sanitize_address
from django.db.models import Q
from django.template.loader import render_to_string

from apps.alerts.channels.base import Notifier, Outcome, predecessors
from apps.alerts.message import MOST_LISTED, Message
from apps.alerts.models import Channel, Delivery, Reason, Route

State = Delivery.State
Refused = dict[str, tuple[int, bytes]]
_BEHIND = "An earlier mail to the same address is still waiting."


class Mail(Notifier):
    threads = 4
    name = delivery_name = "mail"
    retrying = "Mail is not going out, and is being retried."
    removed = "The recipients were removed before this could be sent."

    def is_on(self, route: Route) -> bool:
        return bool(route.recipients)

    def addressees(self, route: Route) -> list[str]:
        refused = {bounce.address for bounce in route.bounces.all()}
        return [f"{address} (refused)" if address in refused else address for address in route.recipients]

    def why_unusable(self) -> str:
        return "" if settings.EMAIL_HOST else "Mail is not going out: TRIMTAB_EMAIL_URL is not set."

    def render(self, route: Route, message: Message) -> Delivery:
        group = message.causes[0] if len(message.causes) == 1 else None
        members = group.findings if group and len(group.findings) > 1 else []
        context = {
            "base_url": settings.PUBLIC_URL,
            "route": route,
            "reason": message.reason.value,
            "state": message.state,
            "title": message.title(route),
            "message": message,
            "group": group,
            "members": members[:MOST_LISTED],
            "unlisted": max(0, len(members) - MOST_LISTED),
            "most_listed": MOST_LISTED,
        }
        text, html = render_to_string("alerts/mail.txt", context), render_to_string("alerts/mail.html", context)
        return Delivery(recipients=route.recipients, text=text, html=html)

    def send(self, route: Route, delivery: Delivery) -> Outcome:
        """Notes on `delivery` whom it went to."""
        everyone = _audience(route.recipients, delivery)
        if delivery.only_for:
            return _hand_over(delivery, everyone) if delivery.only_for in everyone else Outcome(None)
        copies = route.deliveries.filter(state=State.PENDING, only_for__in=everyone)
        behind = set(copies.order_by().values_list("only_for", flat=True).distinct())
        if behind.issuperset(route.recipients):
            return Outcome(State.PENDING, _BEHIND)
        delivery.recipients = [address for address in everyone if address not in behind]
        outcome = _hand_over(delivery, everyone) if delivery.recipients else Outcome(None)
        if outcome.state == State.PENDING or delivery.reason == Reason.REMINDER:  # reminders do not pile up
            return outcome
        return replace(outcome, put_off=outcome.put_off | dict.fromkeys(sorted(behind), _BEHIND))

    def route_changed(self, route: Route) -> None:
        """An alert is owed again once all who got it have left the route."""
        route.bounces.exclude(address__in=route.recipients).delete()
        told = route.notices.filter(channel=Channel.EMAIL, reason=Reason.OPENED, owed_from=None)
        mails = route.deliveries.filter(channel=Channel.EMAIL, message_id__in=told.values("message_id"))
        rows = mails.exclude(state=State.FAILED).values_list("message_id", "state", "recipients")
        present = set(route.recipients)
        heard = {message for message, state, to in rows if state == State.PENDING or present.intersection(to)}
        told.filter(message_id__in={message for message, _, _ in rows} - heard).update(owed_from=0)


def _audience(addresses: list[str], delivery: Delivery) -> list[str]:
    """Those who have got the mail that this one follows, or will get it first."""
    if (earlier := predecessors(delivery)) is None:
        return addresses
    earlier = earlier.filter(Q(state=State.SENT) | Q(state=State.PENDING) & ~Q(only_for=""))
    told = {address for each in earlier.values_list("recipients", flat=True) for address in each}
    return [address for address in addresses if address in told]


def _hand_over(delivery: Delivery, everyone: list[str]) -> Outcome:
    backend = EmailBackend()
    try:
        try:
            sender = parseaddr(sanitize_address(settings.DEFAULT_FROM_EMAIL, "utf-8"))[1]
            backend.open()
        except Exception as error:  # whatever it is, it lies with the settings or the server, and not with this mail
            return Outcome(State.PENDING, _describe(error))
        assert backend.connection is not None
        refused = _send(backend.connection, sender, delivery, everyone)
    except (OSError, ValueError) as error:  # smtplib's errors are OSErrors
        if not _is_final(error):
            return Outcome(State.PENDING, _describe(error))
        answers = error.recipients if isinstance(error, smtplib.SMTPRecipientsRefused) else {}
        return Outcome(State.FAILED, _describe(error), bounced=_reasons(answers))
    finally:
        with contextlib.suppress(OSError):  # a rude goodbye does not unsend the mail
            backend.close()
    why = _reasons(refused)
    put_off = {address: why[address] for address, (code, _) in refused.items() if code < 500}
    bounced = {address: why[address] for address in refused if address not in put_off}
    delivery.recipients = [address for address in delivery.recipients if address not in refused]
    return Outcome(State.SENT, _describe_refused(refused), put_off, bounced)


def _send(connection: smtplib.SMTP, sender: str, delivery: Delivery, everyone: list[str]) -> Refused:
    """Returns the recipients that were refused while others were taken, which Django's own `send` drops."""
    headers = {"Message-ID": f"<{delivery.message_id}@{sender.rpartition('@')[2]}>", "Auto-Submitted": "auto-generated"}
    mail = EmailMultiAlternatives(delivery.subject, delivery.text, to=everyone, headers=headers)
    mail.attach_alternative(delivery.html, "text/html")
    recipients = {sanitize_address(address, "utf-8"): address for address in delivery.recipients}
    message: Any = mail.message()
    refused = connection.sendmail(sender, list(recipients), message.as_bytes(linesep="\r\n"))
    return {recipients[address]: answer for address, answer in refused.items()}


def _is_final(error: Exception) -> bool:
    """Only a refusal of this very mail is final. A wrong password or sender can be put right."""
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        return all(code >= 500 for code, _ in error.recipients.values())
    if isinstance(error, smtplib.SMTPDataError):
        return error.smtp_code >= 500
    return not isinstance(error, OSError)


def _describe(error: Exception) -> str:
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        return _describe_refused(error.recipients)
    server = f"{settings.EMAIL_HOST}:{settings.EMAIL_PORT}"
    if isinstance(error, smtplib.SMTPResponseException):
        return f"{server} answered {error.smtp_code} {_text(error.smtp_error)}"
    if isinstance(error, UnicodeError):  # its own words quote the character, which may be a password's
        return f"{server}: a name, address or password has a character that SMTP cannot carry."
    return f"{server}: {getattr(error, 'strerror', None) or error}"


def _describe_refused(refused: Refused) -> str:
    return "; ".join(_reasons(refused).values())


def _reasons(refused: Refused) -> dict[str, str]:
    return {address: f"{address} was refused: {code} {_text(reply)}" for address, (code, reply) in refused.items()}


def _text(reply: bytes | str) -> str:
    return reply.decode(errors="replace") if isinstance(reply, bytes) else reply
