"""Hands queued mail to the SMTP server, outside any transaction, and retries while that server is down."""

import contextlib
import logging
import smtplib
from datetime import timedelta
from email.utils import parseaddr
from typing import Any

from django.conf import settings
from django.core.mail import EmailMultiAlternatives
from django.core.mail.backends.smtp import EmailBackend
from django.core.mail.message import sanitize_address
from django.db.models import Min
from django.utils import timezone

from apps.alerts.models import Delivery
from trimtab_agent.shared.text import one_line

log = logging.getLogger(__name__)
LONGEST_RETRY_SECONDS = 30
LEASE = timedelta(minutes=2)  # after this, another worker may take up a mail whose sender died
State = Delivery.State


def send_due_mail() -> None:
    """Each route's mail goes in order, so that "cleared" never overtakes "critical"."""
    progress = True
    while progress:
        heads = Delivery.objects.filter(state=State.PENDING).order_by().values("route").annotate(first=Min("id"))
        due = Delivery.objects.filter(pk__in=heads.values("first"), next_attempt_at__lte=timezone.now())
        progress = sum(_claim(delivery) and _attempt(delivery) for delivery in due.order_by("id")) > 0


def _claim(delivery: Delivery) -> bool:
    unclaimed = Delivery.objects.filter(pk=delivery.pk, state=State.PENDING, attempts=delivery.attempts)
    delivery.attempts += 1
    return bool(unclaimed.update(attempts=delivery.attempts, next_attempt_at=timezone.now() + LEASE))


def _attempt(delivery: Delivery) -> bool:
    """Returns whether the mail has left the queue."""
    try:
        refused = _send(delivery)
    except (OSError, ValueError) as error:  # smtplib's errors are OSErrors
        delivery.error = one_line(_describe(error))
        delivery.state = State.FAILED if _is_final(error) else State.PENDING
        delivery.next_attempt_at = timezone.now() + timedelta(seconds=min(2**delivery.attempts, LONGEST_RETRY_SECONDS))
        log.warning("Mail %s was not sent: %s", delivery.pk, delivery.error)
    else:
        delivery.state, delivery.sent_at = State.SENT, timezone.now()
        delivery.error = one_line(_describe_refused(refused)) if refused else ""
    delivery.save(update_fields=["state", "error", "next_attempt_at", "sent_at"])
    return delivery.state != State.PENDING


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
