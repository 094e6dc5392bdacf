"""Stores a posted body before anything reads it: Puppet posts once, and never again."""

import zlib
from collections.abc import Callable
from typing import NoReturn

from django.db.models import Count, Sum
from django.utils import timezone

from apps.access.models import PuppetJob
from apps.core import clocks
from apps.core.actor import Actor
from apps.core.changes import touch, writing
from apps.core.errors import Refusal
from apps.puppet.models import UnreadableReport, WaitingReport
from apps.puppet.parsing.report import node_named_in
from apps.puppet.permissions import require_job
from apps.puppet.reports import unreadable

WAITING_TOPIC = "puppet-reports"
LARGEST_BODY = 32 * 2**20
MOST_WAITING = 50_000
MOST_WAITING_BYTES = 2**30  # as stored
_PIECE = 256 * 1024
_START = 1024


class TooLarge(Refusal):
    status = 413


class NoRoom(Refusal):
    status = 503


def receive(read: Callable[[int], bytes], size: int, *, actor: Actor) -> None:
    require_job(actor, PuppetJob.REPORTS)
    post = WaitingReport(sender=actor.name, size=size)
    if size > LARGEST_BODY:
        _refuse(post, TooLarge(f"It is larger than the limit of {LARGEST_BODY // 2**20} MiB."))
    if size <= 0:
        raise Refusal("The body is empty. Post a Puppet report, as YAML.")
    _fill(post, read)
    with writing():
        backlog = WaitingReport.objects.aggregate(count=Count("*"), size=Sum("stored_size", default=0))
        if backlog["count"] < MOST_WAITING and backlog["size"] + post.stored_size <= MOST_WAITING_BYTES:
            post.received_at, post.heard = timezone.now(), clocks.listened()  # under the lock, so in the keys' order
            post.save()
            touch(WAITING_TOPIC)
            return
    _refuse(post, NoRoom("Too many reports were waiting to be read. Check that the worker runs."))


def _fill(post: WaitingReport, read: Callable[[int], bytes]) -> None:
    packer, packed, arrived = zlib.compressobj(level=1), bytearray(), 0
    while arrived < post.size:
        if not (piece := read(min(_PIECE, post.size - arrived))):
            # What did arrive may well be valid YAML, with the failures missing.
            _refuse(post, Refusal("The connection ended before the whole body had arrived."))
        post.node = post.node if arrived else node_named_in(piece[:_START])
        packed += packer.compress(piece)
        arrived += len(piece)
    post.content = bytes(packed + packer.flush())
    post.stored_size = len(post.content)


def _refuse(post: WaitingReport, refusal: Refusal) -> NoReturn:
    """Only Puppet Server's log would tell of it otherwise."""
    unreadable.keep(UnreadableReport(sender=post.sender, node=post.node, size=post.size, reason=str(refusal)))
    raise refusal
