"""Works through the waiting reports, oldest first. Several workers may do so at once."""

import logging
import time
import traceback
import zlib

from django.conf import settings

from apps.core import clocks
from apps.core.changes import writing
from apps.core.storage import UNUSABLE
from apps.puppet.models import UnreadableReport, WaitingReport
from apps.puppet.parsing import apart
from apps.puppet.parsing.plain_yaml import Unreadable
from apps.puppet.reports import recording, unreadable

log = logging.getLogger(__name__)
MOST_ATTEMPTS = 3
TURN_SECONDS = 10  # so that a worker can stop amid a backlog
CLAIM_SECONDS = apart.MOST_SECONDS + 30


def read_waiting() -> None:
    turn_ends = time.monotonic() + TURN_SECONDS
    while time.monotonic() < turn_ends and (post := claim_next()):
        try:
            _read(post)
        except Unreadable as reason:
            _set_aside(post, str(reason))
        except InterruptedError:
            return  # not the report's fault, here or below: it is tried again once the claim runs out
        except UNUSABLE:
            raise
        except Exception as error:
            # The error's own text could quote the report.
            where = "".join(traceback.format_tb(error.__traceback__))
            log.error("Cannot read Puppet's %s: %s\n%s", post, type(error).__name__, where)
            _set_aside(post, f"Trimtab failed on it with {type(error).__name__}. The worker's log says where.")


def claim_next() -> WaitingReport | None:
    """The attempt is counted first, so that a body which kills the worker cannot do so for ever."""
    free = WaitingReport.objects.filter(claim_ends__lte=clocks.uptime())
    if not free.exists():
        return None
    with writing():
        if post := free.first():
            post.attempts, post.claim_ends = post.attempts + 1, clocks.uptime() + CLAIM_SECONDS
            post.save(update_fields=["attempts", "claim_ends"])
    return post


def _read(post: WaitingReport) -> None:
    if post.attempts > MOST_ATTEMPTS:
        raise Unreadable(f"A worker began on it {MOST_ATTEMPTS} times, and never finished.")
    report = apart.read_within_limits(zlib.decompress(post.content), keep_diffs=bool(settings.PUPPET_KEEPS_DIFFS))
    with writing():
        if _take_off_the_queue(post):
            recording.record(report, post.received_at, post.heard)


@writing()
def _set_aside(post: WaitingReport, reason: str) -> None:
    as_posted = WaitingReport.objects.filter(pk=post.pk).values("received_at", "sender", "node", "size", "content")
    if fields := as_posted.first():
        _take_off_the_queue(post)
        unreadable.keep(UnreadableReport(**fields, reason=reason, has_body=True))


def _take_off_the_queue(post: WaitingReport) -> bool:
    """False if another worker has already."""
    return WaitingReport.objects.filter(pk=post.pk).delete()[0] > 0
