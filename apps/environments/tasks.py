from datetime import timedelta

from django.conf import settings
from django.db.models import Exists, OuterRef
from django.utils import timezone

from apps.agents.models import HOST_TOPIC
from apps.core import clocks
from apps.core.batches import batches
from apps.core.changes import writing
from apps.core.hours import last_hours
from apps.core.jobs import job, soon_if
from apps.environments.classification import membership
from apps.environments.drift import reports as drift_reports
from apps.environments.models import LISTS_TOPIC, RULES_TOPIC, Erasure, HostConfig, Run, RunTally
from apps.environments.models.service_lists import READERS_TOPIC
from apps.environments.rollouts import progress
from apps.environments.runs import deadlines
from apps.environments.secrets import erasures
from apps.environments.service_lists import observations as list_observations
from apps.environments.service_lists import updates as list_updates
from apps.findings.models import FINDINGS_TOPIC

_BATCH = 200


@job(every=4, topics=[HOST_TOPIC, RULES_TOPIC, progress.ROLLOUTS_TOPIC], rest=0.5)
def watch_environments() -> float | None:
    membership.follow_changes()
    drift_reports.end_abandoned()
    return soon_if(progress.advance_all())


@job(every=10)
def watch_runs() -> None:
    deadlines.check_deadlines()
    progress.report_halts()


@job(every=30, topics=[LISTS_TOPIC, READERS_TOPIC, HOST_TOPIC, FINDINGS_TOPIC])
def tend_service_lists() -> None:
    """A list's finding names its readers, and joins the alert of its service's own finding."""
    list_updates.drop_unread()
    list_observations.report_findings()


@job(every=120, topics=[erasures.ERASURES_TOPIC])
def erase_secrets() -> None:
    for erasure in list(Erasure.objects.exclude(next_run=None).order_by("-id")):
        erasures.carry_out(erasure)


@job(every=600)
def expire_runs() -> None:
    """A host's last run stays, however old: it is the host's state."""
    if not clocks.is_date_credible():
        return
    if (tallies := RunTally.objects.filter(hour__lt=last_hours(timezone.now())[0])).exists():
        with writing():
            tallies.delete()
    old = Run.objects.filter(received_at__lt=timezone.now() - timedelta(days=settings.KEEP_RUN_DAYS))
    own = old.own().exclude(pk__in=HostConfig.objects.exclude(last_run=None).values("last_run"))
    watched = old.exclude(agent=None).order_by()
    newer = Run.objects.filter(agent=OuterRef("agent"), ordered_at__gt=OuterRef("ordered_at"))
    for expired in (own, watched.filter(Exists(newer))):
        for keys in batches(list(expired.values_list("pk", flat=True)), _BATCH):
            with writing():
                Run.objects.filter(pk__in=keys).only("pk").delete()
    # What Puppet logs can hold secrets, so that goes even from a run that stays.
    for keys in batches(list(watched.exclude(logs=[], events=[]).values_list("pk", flat=True)), _BATCH):
        with writing():
            Run.objects.filter(pk__in=keys).update(logs=[], events=[])
