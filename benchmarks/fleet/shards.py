"""The processes that hold the fleet, as the benchmark commands them."""

import math
import multiprocessing
import time
from dataclasses import replace
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from benchmarks.fleet.shard import Assignment, serve

MOST_AGENTS_IN_ONE = 5000  # each has two connections or more, and a process only so many files
PATIENCE = 900.0


class Shards:
    def __init__(self, whole: Assignment) -> None:
        self._processes: list[BaseProcess] = []
        self._pipes: list[Connection] = []
        count, context = math.ceil(len(whole.numbers) / MOST_AGENTS_IN_ONE), multiprocessing.get_context("spawn")
        size = math.ceil(len(whole.numbers) / count)
        for first in range(0, len(whole.numbers), size):
            ours, theirs = context.Pipe()
            part = replace(whole, numbers=whole.numbers[first : first + size])
            self._processes.append(context.Process(target=serve, args=(part, theirs), daemon=True))
            self._processes[-1].start()
            self._pipes.append(ours)
            theirs.close()

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self._processes if process.pid]

    def all(self, method: str, *arguments: object) -> list[Any]:
        """Calls a method of each `Shard`, side by side."""
        for pipe in self._pipes:
            pipe.send((method, arguments))
        deadline = time.monotonic() + PATIENCE
        if not all(pipe.poll(max(deadline - time.monotonic(), 0)) for pipe in self._pipes):
            raise TimeoutError(f"The agents did not finish {method} within {PATIENCE:.0f} s.")
        return [pipe.recv() for pipe in self._pipes]

    def stop(self) -> None:
        for process in self._processes:
            process.kill()
            process.join()
