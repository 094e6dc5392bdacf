"""Finds the hosts whose part of the catalog may be wrong, and reconciles them."""

import logging
import math
import time
from collections.abc import Iterator
from datetime import datetime

from django.db.models import Count, Max, Q
from django.utils import timezone

from apps.access.models import TOKEN_TOPIC, Token
from apps.agents.models import HOST_TOPIC, Host
from apps.core.batches import batches
from apps.core.changes import current_index
from apps.core.models import Cursor, Topic
from apps.core.storage import UNUSABLE
from apps.services.models import CatalogNode, Service
from apps.services.reconcile import reconcile_hosts

log = logging.getLogger(__name__)
JOB = "anti-entropy"
ROUND_TURNS = 60
MOST_PER_TURN = 25
HOSTS_AT_ONCE, SERVICES_AT_ONCE = 25, 200
LONGEST_TURN = 1.0  # seconds; on a busy server the lock is better spent on news
TOPICS_PER_TURN = 200
MOST_INDEXES_BEHIND = 100  # with nothing for it among them, before the cursor is worth a write


def follow_changes() -> bool:
    """Hosts and tokens change in apps that know nothing of services. Their topics say what to look at again.

    A turn takes only the oldest few, and says whether more may wait.
    """
    cursor = Cursor.objects.filter(job=JOB).first() or Cursor(job=JOB)
    newest, now = current_index(), timezone.now()
    moved = Topic.objects.filter(
        Q(name__startswith=HOST_TOPIC) | Q(name__startswith=TOKEN_TOPIC), index__gt=cursor.index
    )
    last = moved.order_by("index").values_list("index", flat=True)[TOPICS_PER_TURN - 1 :].first()
    index = min(newest, last or newest)
    hosts = _hosts_touched(list(moved.filter(index__lte=index).values_list("name", flat=True)), cursor.at, now)
    for group in _groups(sorted(hosts)):
        _reconcile(group)
    if hosts or last or index > cursor.index + MOST_INDEXES_BEHIND:
        Cursor(job=JOB, index=index, at=now).save()
    return index < newest


def _hosts_touched(topics: list[str], since: datetime, now: datetime) -> set[int]:
    digests = [topic.removeprefix(TOKEN_TOPIC) for topic in topics if topic.startswith(TOKEN_TOPIC)]
    # An expiry is a date that someone typed, so it follows the wall clock, which can also pass it backwards.
    earlier, later = sorted((since, now))
    digests += Token.objects.filter(expires_at__gt=earlier, expires_at__lte=later).values_list("digest", flat=True)
    by_token = Service.objects.filter(token_digest__in=digests).order_by().values_list("host", flat=True)
    return {int(topic.removeprefix(HOST_TOPIC)) for topic in topics if topic.startswith(HOST_TOPIC)} | set(by_token)


class Rounds:
    """Goes over every host in turn, for whatever no change announced.

    Each holds the write lock, so it goes slowly: at a turn every 10 s, a round of up to 1,500 hosts takes ten minutes.
    """

    def __init__(self) -> None:
        self._last = 0

    def take_turn(self) -> None:
        hosts = Host.objects.filter(Q(retired_at=None) | Q(pk__in=CatalogNode.objects.values("host")))
        keys = hosts.order_by("pk").values_list("pk", flat=True)
        share = min(math.ceil(keys.count() / ROUND_TURNS), MOST_PER_TURN)
        deadline = time.monotonic() + LONGEST_TURN
        for group in _groups(list(keys.filter(pk__gt=self._last)[:share]) or list(keys[:share])):
            _reconcile(group)
            self._last = group[-1]
            if time.monotonic() > deadline:
                break


def _groups(hosts: list[int]) -> Iterator[list[int]]:
    """Each is one write, so hosts with many services come in smaller ones."""
    counts = Service.objects.filter(host__in=hosts).order_by().values("host").annotate(services=Count("pk"))
    most = counts.aggregate(most=Max("services"))["most"] if len(hosts) > 1 else 0
    return batches(hosts, max(1, min(HOSTS_AT_ONCE, SERVICES_AT_ONCE // (most or 1))))


def _reconcile(hosts: list[int]) -> None:
    try:
        reconcile_hosts(hosts)
    except UNUSABLE:
        raise  # the database is away; the cursor stays, and the next run takes these up again
    except Exception:  # one host's trouble must not jam the rest; the rounds come back to it
        if len(hosts) == 1:
            log.exception("Cannot reconcile host %s.", hosts[0])
        else:
            for alone in batches(hosts, 1):
                _reconcile(alone)
