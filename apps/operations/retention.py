"""Deletes old history, so that a steady fleet's database stops growing. What is still someone's state stays."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from django.conf import settings
from django.contrib.sessions.models import Session
from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.utils import timezone

from apps.access.models import Token
from apps.agents.models import Agent, Host, JoinToken
from apps.alerts.models import Delivery, Incident, Notice
from apps.core import clocks
from apps.core.batches import batches
from apps.core.changes import writing
from apps.core.models import AuditEntry, Submission, Topic
from apps.environments.models import Admission, Rollout
from apps.environments.models.hosts import CONFIG_TOPIC
from apps.findings.models import Finding, FindingEvent, Silence
from apps.hypervisors.models import Attempt, Instance, PenaltySample
from apps.kv.models import LostLock
from apps.openstack.cures.models import TestBoot
from apps.services.models import CheckChange, Service, digest_topic, orders_topic

BATCH = 200  # rows to a transaction, since each holds the write lock


def expire_history() -> None:
    if not clocks.is_date_credible():
        return
    now = timezone.now()
    old, very_old = (now - timedelta(days=days) for days in (settings.KEEP_DAYS, settings.KEEP_AUDIT_DAYS))
    for rows in (*_of_findings(old, now), *_of_fleet(old), *_of_access(very_old, now)):
        _delete(rows)


def _of_findings(old: datetime, now: datetime) -> Iterator[QuerySet]:
    owed_an_alert = Exists(Notice.objects.filter(finding=OuterRef("pk"), route__enabled=True))
    resolved = Finding.objects.filter(~owed_an_alert, state=Finding.State.RESOLVED, resolved_at__lt=old)
    yield resolved.exclude(muted_until__gt=now)  # a mute covers recurrences
    began = Q(finding__state=Finding.State.OPEN, at=F("finding__opened_at"))
    yield FindingEvent.objects.filter(at__lt=old).exclude(began)
    is_resent = Exists(Incident.objects.filter(last_post=OuterRef("pk")))
    yield Delivery.objects.filter(~is_resent, created_at__lt=old).exclude(state=Delivery.State.PENDING)
    yield Silence.objects.filter(ends_at__lt=old)


def _of_fleet(old: datetime) -> Iterator[QuerySet]:
    yield CheckChange.objects.filter(at__lt=old)
    yield LostLock.objects.filter(at__lt=old)
    claimed = Exists(Attempt.objects.claiming().filter(instance=OuterRef("pk")))
    yield Instance.objects.filter(~claimed, state=Instance.State.DELETED, state_since__lt=old)  # with its decisions
    yield Attempt.objects.filter(instance=None, ended_at__lt=old)
    yield TestBoot.objects.filter(ended_at__lt=old).exclude(control__isnull=False, control__ended_at=None)
    yield PenaltySample.objects.filter(at__lt=old)
    replaced = Rollout.objects.filter(
        environment=OuterRef("rollout__environment"), pk__gt=OuterRef("rollout"), completed_at__lt=old
    )
    yield Admission.objects.filter(Exists(replaced))


def _of_access(very_old: datetime, now: datetime) -> Iterator[QuerySet]:
    """These rows give the audit log's names their meaning, so they last as long as it does."""
    yield AuditEntry.objects.filter(at__lt=very_old)
    yield Session.objects.filter(expire_date__lt=now)
    yield Submission.objects.filter(at__lt=now - timedelta(days=1))
    in_use = Exists(Service.objects.filter(token_digest=OuterRef("digest")))
    yield Token.objects.filter(~in_use, Q(deleted_at__lt=very_old) | Q(expires_at__lt=very_old))
    yield Host.objects.filter(retired_at__lt=very_old, hypervisor=None)
    yield JoinToken.objects.filter(~Exists(Agent.objects.filter(join_token=OuterRef("pk"))), expires_at__lt=very_old)


def _delete(rows: QuerySet) -> None:
    expired = list(rows.order_by().values_list("pk", flat=True))
    for keys in batches(expired, 1 if rows.model is Host else BATCH):  # a host takes all its history with it
        with writing():
            batch = rows.filter(pk__in=keys).order_by()  # again, since a finding may have reopened
            if rows.model in (Token, Host):
                Topic.objects.filter(name__in=[topic for row in batch for topic in _topics_of(row)]).delete()
            batch.delete()


def _topics_of(row: Token | Host) -> list[str]:
    if isinstance(row, Token):
        return [row.topic]
    own = [row.topic, orders_topic(row.pk), digest_topic(row.pk), f"{CONFIG_TOPIC}{row.pk}"]
    return [*own, *(agent.topic for agent in row.agents.all())]
