import threading

import pytest

from project.gateway.fair_threads import FairThreads
from tests.support.waiting import PATIENCE, until


def test_a_backlog_goes_behind_other_callers_and_outlasts_failed_and_cancelled_work():
    threads, free, order = FairThreads(1, "test"), threading.Event(), []
    threads.submit("script", lambda: free.wait(PATIENCE))
    failing = threads.submit("script", lambda: 1 / 0)
    cancelled = threads.submit("script", lambda: order.append("cancelled"))
    last = threads.submit("script", lambda: order.append("script"))
    threads.submit("console", lambda: order.append("console"))

    cancelled.cancel()
    free.set()
    last.result(PATIENCE)

    assert order == ["console", "script"]
    with pytest.raises(ZeroDivisionError):
        failing.result()
    until(lambda: not threads._turns and not threads._waiting, "callers to be forgotten")
