from datetime import timedelta

from django.conf import settings
from django.db.models import Exists, OuterRef
from django.utils import timezone

from apps.agents.models import HOST_TOPIC, Host
from apps.core import clocks
from apps.core.changes import following, writing
from apps.core.hours import last_hours
from apps.core.jobs import job
from apps.environments.classification import membership
from apps.environments.drift import reports as drift_reports
from apps.environments.models import Erasure, HostConfig, Run, RunTally
from apps.environments.rollouts import progress
from apps.environments.runs import deadlines, health
from apps.environments.secrets import erasures
from apps.environments.service_lists import observations as list_observations
from apps.environments.service_lists import updates as list_updates
from apps.findings.models import Finding

_BATCH = 200


@job(every=1)
def watch_environments() -> None:
    follow_hosts()
    drift_reports.end_abandoned()
    progress.advance_all()


@job(every=10)
def watch_runs() -> None:
    deadlines.check_deadlines()
    if Finding.objects.open().filter(scope="rollouts").exists():
        progress.report_halts()


@job(every=2)
def tend_service_lists() -> None:
    list_updates.drop_unread()
    list_observations.report_findings()


@job(every=120)
def erase_secrets() -> None:
    for erasure in list(Erasure.objects.exclude(next_run=None).order_by("-id")):
        erasures.carry_out(erasure)


@job(every=600)
def expire_runs() -> None:
    """A host's last run stays, however old: it is the host's state."""
    if not clocks.is_date_credible():
        return
    with writing():
        RunTally.objects.filter(hour__lt=last_hours(timezone.now())[0]).delete()
    old = Run.objects.filter(received_at__lt=timezone.now() - timedelta(days=settings.KEEP_RUN_DAYS))
    own = old.own().exclude(pk__in=HostConfig.objects.exclude(last_run=None).values("last_run"))
    watched = old.exclude(agent=None).order_by()
    newer = Run.objects.filter(agent=OuterRef("agent"), ordered_at__gt=OuterRef("ordered_at"))
    for expired in (own, watched.filter(Exists(newer))):
        while keys := list(expired.values_list("pk", flat=True)[:_BATCH]):
            with writing():
                Run.objects.filter(pk__in=keys).only("pk").delete()
    # What Puppet logs can hold secrets, so that goes even from a run that stays.
    while keys := list(watched.exclude(logs=[], events=[]).values_list("pk", flat=True)[:_BATCH]):
        with writing():
            Run.objects.filter(pk__in=keys).update(logs=[], events=[])


def follow_hosts() -> None:
    """Joins, pins, labels and retirements happen in an app that knows nothing of rules."""
    with following("classification", HOST_TOPIC) as changed:
        for start in range(0, len(changed), _BATCH):
            keys = changed[start : start + _BATCH]
            with writing():
                membership.reclassify(Host.objects.filter(pk__in=keys))
                configs = HostConfig.objects.filter(pk__in=keys)
                configs.update(awaited_from=clocks.listened())  # one that is back from silence has missed nothing
                for config in configs.exclude(host__retired_at=None):
                    health.report_findings(config)
