from django.conf import settings

from apps.alerts.actions import NO_SMTP
from apps.alerts.models import Delivery, Route


def why_mail_is_not_going_out() -> str:
    """Empty when, as far as can be seen, it is."""
    if not settings.EMAIL_HOST:
        return NO_SMTP
    if not Route.objects.filter(enabled=True).exists():
        return "Mail is not going out: there is no alert route."
    if error := Delivery.objects.filter(state=Delivery.State.PENDING).exclude(error="").values_list("error").first():
        return f"Mail is not going out, and is being retried. {error[0]}"
    last = Delivery.objects.exclude(state=Delivery.State.PENDING).values_list("state", "error").first()
    return f"The last mail did not go out. {last[1]}" if last and last[0] == Delivery.State.FAILED else ""
