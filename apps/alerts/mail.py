"""Hands one delivery to the SMTP server."""

import contextlib
import smtplib
from email.utils import parseaddr
from typing import Any

from django.conf import settings
from django.core.mail import EmailMultiAlternatives
from django.core.mail.backends.smtp import EmailBackend
from django.core.mail.message import sanitize_address

from apps.alerts.models import Delivery
from apps.alerts.outcome import Outcome

State = Delivery.State


def send(delivery: Delivery) -> Outcome:
    try:
        return Outcome(State.SENT, _describe_refused(_send(delivery)))
    except (OSError, ValueError) as error:  # smtplib's errors are OSErrors
        return Outcome(State.FAILED if _is_final(error) else State.PENDING, _describe(error))


def _send(delivery: Delivery) -> dict[str, tuple[int, bytes]]:
    """Returns the recipients that were refused while others were taken, which Django's own `send` drops."""
    sender = parseaddr(settings.DEFAULT_FROM_EMAIL)[1]
    headers = {"Message-ID": f"<{delivery.message_id}@{sender.rpartition('@')[2]}>", "Auto-Submitted": "auto-generated"}
    mail = EmailMultiAlternatives(delivery.subject, delivery.text, to=delivery.recipients, headers=headers)
    mail.attach_alternative(delivery.html, "text/html")
    recipients = [sanitize_address(address, "utf-8") for address in delivery.recipients]
    backend = EmailBackend()
    try:
        backend.open()
        assert backend.connection is not None
        message: Any = mail.message()
        return backend.connection.sendmail(sender, recipients, message.as_bytes(linesep="\r\n"))
    finally:
        with contextlib.suppress(OSError):  # a rude goodbye does not unsend the mail
            backend.close()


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
    return f"{server}: {getattr(error, 'strerror', None) or error}"


def _describe_refused(refused: dict[str, tuple[int, bytes]]) -> str:
    return "; ".join(f"{address} was refused: {code} {_text(reply)}" for address, (code, reply) in refused.items())


def _text(reply: bytes | str) -> str:
    return reply.decode(errors="replace") if isinstance(reply, bytes) else reply
