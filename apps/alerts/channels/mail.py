"""Hands one delivery to the SMTP server."""

import contextlib
import smtplib
from dataclasses import replace
from email.utils import parseaddr
from typing import Any

from django.conf import settings
from django.core.mail import EmailMultiAlternatives
from django.core.mail.backends.smtp import EmailBackend
from django.core.mail.message import sanitize_address

from apps.alerts import audience
from apps.alerts.channels.base import Outcome
from apps.alerts.models import Delivery, Reason

State = Delivery.State
Refused = dict[str, tuple[int, bytes]]
_BEHIND = "An earlier mail to the same address is still waiting."


def send(delivery: Delivery) -> Outcome:
    """Goes to the route's present recipients, so that correcting them frees what waits. Notes them on `delivery`."""
    assert delivery.route is not None
    everyone = audience.among(delivery.route.recipients, delivery)
    if delivery.only_for:
        return _hand_over(delivery, everyone) if delivery.only_for in everyone else Outcome(None)
    copies = delivery.route.deliveries.filter(state=State.PENDING, only_for__in=everyone)
    behind = set(copies.order_by().values_list("only_for", flat=True).distinct())
    if behind.issuperset(delivery.route.recipients):
        return Outcome(State.PENDING, _BEHIND)
    delivery.recipients = [address for address in everyone if address not in behind]
    outcome = _hand_over(delivery, everyone) if delivery.recipients else Outcome(None)
    if outcome.state == State.PENDING or delivery.reason == Reason.REMINDER:  # reminders do not pile up
        return outcome
    return replace(outcome, put_off=outcome.put_off | dict.fromkeys(sorted(behind), _BEHIND))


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
