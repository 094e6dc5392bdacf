from django.conf import settings
from django.utils import timezone

from apps.alerts import planning, sending
from apps.core.jobs import job


@job
def plan_mail() -> None:
    # With nowhere to send it, nothing counts as told, so what is still open is mailed once SMTP is set.
    if settings.EMAIL_HOST:
        planning.plan_mail(timezone.now())


@job
def send_mail() -> None:
    if settings.EMAIL_HOST:
        sending.send_due_mail()
