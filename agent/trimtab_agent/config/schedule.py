"""Decides when the daemon's next run is due. Times are from a monotonic clock."""

import random

from trimtab_agent.shared.runs import ConfigOrders

SECONDS_BETWEEN = 1800.0
SHORTEST_INTERVAL = 0.1
FIRST_RETRY, LONGEST_RETRY = 1.0, 300.0
START, INTERVAL, ORDER = "start", "interval", "order"


class Schedule:
    def __init__(self) -> None:
        self._owed = START  # the trigger of a run that is due as soon as nothing pauses it
        self._unfinished = ""  # that of a run which the server missed
        self._tried_order = 0
        self._ended = self._retry_at = 0.0
        self._retry_seconds = FIRST_RETRY
        self._jitter = 1.0

    def due(self, now: float, orders: ConfigOrders | None, taken_order: int, paused: bool, connected: bool) -> str:
        """Returns the trigger, or nothing."""
        if not connected:
            self._retry_at, self._retry_seconds = 0.0, FIRST_RETRY
        if paused or (orders and orders.paused):
            self._owed = self._owed or ORDER
            must_leave = orders and orders.leave and (orders.run != self._tried_order or now >= self._retry_at)
            return ORDER if must_leave and connected and not paused else ""
        if self._owed:
            return self._owed
        # An order is tried once, or a run that dies before it hears of the order would be started without end.
        if connected and orders and orders.run > taken_order and orders.run != self._tried_order:
            return ORDER
        if connected and self._unfinished and now >= self._retry_at:
            return self._unfinished
        return INTERVAL if now >= self._interval_end(orders) else ""

    def seconds_left(self, now: float, orders: ConfigOrders | None) -> float:
        """Until time alone may make a run due."""
        moments = (self._retry_at, self._interval_end(orders))
        return min((each - now for each in moments if each > now), default=SECONDS_BETWEEN)

    def _interval_end(self, orders: ConfigOrders | None) -> float:
        interval = max(orders.seconds_between, SHORTEST_INTERVAL) if orders else SECONDS_BETWEEN
        return self._ended + interval * self._jitter

    def began(self, orders: ConfigOrders | None) -> None:
        self._owed = ""
        self._tried_order = orders.run if orders else 0

    def ended(self, now: float, trigger: str, must_repeat: bool) -> None:
        self._ended, self._jitter = now, random.uniform(0.9, 1.1)
        self._unfinished = trigger if must_repeat else ""
        self._retry_at = now + self._retry_seconds
        self._retry_seconds = min(self._retry_seconds * 2, LONGEST_RETRY) if must_repeat else FIRST_RETRY
