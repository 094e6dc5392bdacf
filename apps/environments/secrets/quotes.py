"""A failed run's summary quotes a resource's message, and findings, rollouts and alerts quote the summary."""

import html
import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from django.db.models import Q, QuerySet
from django.utils.html import escape

from apps.alerts.models import Channel, Delivery
from apps.core.batches import batches
from apps.core.changes import writing
from apps.environments.models import Admission, Rollout, Run
from apps.environments.secrets.secret_paths import WITHHELD
from apps.findings.kinds import Kind
from apps.findings.models import Finding, FindingEvent
from trimtab_agent.shared import runs

ROWS_AT_ONCE = 100


def lead_of(kind: str, path: str) -> str:
    """What stands before the message."""
    return f"{kind} {path}: "


def erase(environment: str, keys: Iterable[str]) -> None:
    """The messages about a path are the agent's own, and quote nothing."""
    for kind, _, path in (key.partition(":") for key in keys):
        if kind != runs.PATH:
            _erase(environment, lead_of(kind, path))


def _erase(environment: str, lead: str) -> None:
    hosts = Run.objects.own().filter(environment=environment).order_by().values("host__name")
    findings = Finding.objects.filter(
        Q(environment=environment) | Q(host__in=hosts), kind__in=[Kind.RUN_FAILED, Kind.ROLLOUT_HALTED]
    )
    rollouts = Rollout.objects.filter(environment__name=environment)
    events = FindingEvent.objects.filter(finding__in=findings, text__contains=lead)
    _rewrite(rollouts.filter(reason__contains=lead), lead, reason=in_text)
    _rewrite(Admission.objects.filter(rollout__in=rollouts, harm__contains=lead), lead, harm=in_text)
    _rewrite(
        findings.filter(Q(cause__contains=lead) | Q(kind=Kind.ROLLOUT_HALTED)), lead, cause=in_text, evidence=_in_data
    )
    if events.exists():
        _rewrite(events, lead, text=in_text)
        mails = Delivery.objects.filter(channel=Channel.EMAIL, text__contains=lead)
        _rewrite(mails, lead, text=in_text, html=_in_html)
        for posted in {lead, html.escape(lead, quote=False)}:  # the second is Slack's
            posts = Delivery.objects.filter(channel=Channel.WEBHOOK, text__contains=json.dumps(posted)[1:-1])
            _rewrite(posts, posted, text=_in_json)


def _rewrite(rows: QuerySet[Any], lead: str, **cleaners: Callable[[Any, str], Any]) -> None:
    for batch in batches(list(rows.values_list("pk", flat=True)), ROWS_AT_ONCE):
        with writing():
            for row in rows.filter(pk__in=batch).values("pk", *cleaners):
                rows.filter(pk=row["pk"]).update(**{name: clean(row[name], lead) for name, clean in cleaners.items()})


def in_text(text: str, lead: str, message: str = r".*") -> str:
    return re.sub(re.escape(lead) + message, lambda _: lead + WITHHELD, text)


def _in_html(text: str, lead: str) -> str:
    return in_text(text, escape(lead), r"[^<]*")


def _in_json(text: str, lead: str) -> str:
    return in_text(text, json.dumps(lead)[1:-1], r'(?:[^"\\]|\\.)*')


def _in_data(data: object, lead: str) -> object:
    return json.loads(_in_json(json.dumps(data), lead))
