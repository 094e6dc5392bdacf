"""Gives each test boot that is due its next step, in a thread of its own, so that a hung cloud holds up no other."""

import logging
import traceback
from functools import partial
from typing import TYPE_CHECKING
from uuid import UUID

from apps.alerts.threads import KeyedThreads
from apps.core import clocks
from apps.core.changes import writing
from apps.core.models import Restore
from apps.openstack.cures import leftovers, transitions
from apps.openstack.cures.models import TestBoot

if TYPE_CHECKING:
    from apps.openstack.cures.steps import Logins

log = logging.getLogger(__name__)
MOST_AT_ONCE = 8
CLAIM_SECONDS = 30  # it only saves calls: two workers in one step do no harm

_logins: dict[UUID, "Logins"] = {}
_threads = KeyedThreads(MOST_AT_ONCE)


def start_due_steps() -> bool:
    """Returns at once, with whether any test boot is unfinished."""
    boots, now = list(TestBoot.objects.unfinished().order_by("next_step")), clocks.uptime()
    for key in set(_logins) - {boot.pk for boot in boots}:
        _logins.pop(key, None)
    leftovers.report([boot for boot in boots if boot.is_overdue(now)])
    for boot in boots:
        if boot.next_step <= now and not (boot.state == TestBoot.State.REQUESTED and Restore.holding()):
            _threads.start(boot.pk, partial(step, boot.pk))
    return bool(boots)


def step(key: UUID) -> None:
    from apps.openstack.cures import steps  # which loads keystoneauth1

    if not (boot := _claim(key)):
        return
    try:
        steps.take(boot, _logins.setdefault(key, {}))
    except Exception as error:  # its text could quote a request
        where = "".join(traceback.format_tb(error.__traceback__))
        log.error("A step of the test boot %s broke off with %s.\n%s", key, type(error).__name__, where)
        transitions.note_problem(boot, f"A step broke off with {type(error).__name__}. See the worker's log.")


@writing()
def _claim(key: UUID) -> TestBoot | None:
    now = clocks.uptime()
    is_due = TestBoot.objects.unfinished().filter(pk=key, next_step__lte=now).update(next_step=now + CLAIM_SECONDS)
    return TestBoot.objects.get(pk=key) if is_due else None
