"""Threads that no one caller can fill, so its backlog is no queue for anyone else."""

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class FairThreads:
    """One thread is left for the others. A thread passes its turn on itself, since a crowded loop would be slow to."""

    def __init__(self, threads: int, name: str) -> None:
        self._pool, self._each = ThreadPoolExecutor(threads, thread_name_prefix=name), max(threads - 1, 1)
        self._lock = threading.Lock()
        self._turns: Counter[Hashable] = Counter()
        self._waiting: defaultdict[Hashable, deque[tuple[Callable[[], Any], Future[Any]]]] = defaultdict(deque)

    def submit(self, caller: Hashable, work: Callable[[], T]) -> Future[T]:
        outcome: Future[T] = Future()
        with self._lock:
            if self._turns[caller] < self._each:
                self._turns[caller] += 1
                self._pool.submit(self._take_turn, caller, work, outcome)
            else:
                self._waiting[caller].append((work, outcome))
        return outcome

    def _take_turn(self, caller: Hashable, work: Callable[[], T], outcome: Future[T]) -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except BaseException as error:  # whoever waits raises it
                outcome.set_exception(error)
        with self._lock:
            if waiting := self._waiting.get(caller):
                work, outcome = waiting.popleft()
                self._pool.submit(self._take_turn, caller, work, outcome)  # behind the others
            else:
                self._turns[caller] -= 1
                if not self._turns[caller]:
                    del self._turns[caller]
                    self._waiting.pop(caller, None)
