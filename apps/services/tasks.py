from django.db.models import Min, Q
from django.utils import timezone

from apps.access.models import TOKEN_TOPIC, Token
from apps.agents.models import HOST_TOPIC
from apps.core import clocks, queues
from apps.core.jobs import job, soon_if
from apps.services.anti_entropy import Rounds, follow_changes
from apps.services.external.takeover import forget_settled
from apps.services.health import FIRST_PATIENCE, report_health
from apps.services.models import CatalogCheck
from trimtab_agent.shared.catalog import ALL_CHECKS

_rounds = Rounds()


@job(every=10, topics=[HOST_TOPIC, TOKEN_TOPIC], queue=queues.ANTI_ENTROPY)
def anti_entropy() -> float | None:
    began = timezone.now()
    if follow_changes():
        return 0
    expiry = Token.objects.filter(expires_at__gt=began).aggregate(next=Min("expires_at"))["next"]
    return (expiry - timezone.now()).total_seconds() if expiry else None


@job(every=10, topics=[ALL_CHECKS, HOST_TOPIC], queue=queues.ANTI_ENTROPY)
def watch_health() -> float | None:
    fresh = Q(awaited=True) | Q(status_began__gte=clocks.listened() - FIRST_PATIENCE)
    is_patient = CatalogCheck.objects.filter(fresh, status="critical").exists()  # first, or it could run out unseen
    forget_settled()
    report_health()
    return soon_if(is_patient)


@job(every=10, queue=queues.ANTI_ENTROPY)
def make_rounds() -> None:
    _rounds.take_turn()
