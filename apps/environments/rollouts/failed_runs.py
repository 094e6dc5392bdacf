"""The runs by which a rollout's hosts came to harm."""

from django.db.models import ExpressionWrapper, F, OuterRef, Subquery, TextField

from apps.environments.models import Run
from trimtab_agent.shared import runs


def failed_run() -> Subquery:
    """For admissions: the key of the first run since then whose failure the admission's `harm` quotes, if any."""
    failed = Run.objects.own().filter(host=OuterRef("host"), state=runs.FAILED, received_at__gte=OuterRef("at"))
    quoted = failed.alias(harm=ExpressionWrapper(OuterRef("harm"), TextField())).filter(harm__endswith=F("summary"))
    return Subquery(quoted.order_by("pk").values("pk")[:1])
