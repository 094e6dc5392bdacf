"""Makes a repeated read cheap: it is parsed once, and answered once for each state of the catalog."""

import functools
from dataclasses import dataclass, field
from urllib.parse import parse_qsl
from weakref import WeakSet

from trimtab_agent.shared.acl import Rights
from trimtab_agent.shared.catalog import Slice
from trimtab_agent.shared.consul_reads import Question, Read, parse_read

MOST_ANSWERS_KEPT = 64  # from one slice
MOST_BYTES_KEPT = 32 * 1024 * 1024  # in the whole process
LONGEST_URL_KEPT = 1024
_BYTES_PER_CHARACTER = 16  # about what a parsed question takes at worst, against its repr


def read_at(path: str, raw_query: str, datacenter: str, here: str = "") -> Read | None:
    """Like `parse_read`, given the query as it is in the URL."""
    parse = _parse_once if len(path) + len(raw_query) <= LONGEST_URL_KEPT else _parse
    return parse(path, raw_query, datacenter, here)


def _parse(path: str, raw_query: str, datacenter: str, here: str) -> Read | None:
    return parse_read(path, parse_qsl(raw_query, keep_blank_values=True), datacenter, here)


_parse_once = functools.lru_cache(maxsize=512)(_parse)


@dataclass(eq=False)
class Answers:
    """Those given from one slice."""

    slice: Slice
    size: int = 0
    _bodies: dict[tuple[Question, str], bytes] = field(default_factory=dict)

    def to(self, question: Question, rights: Rights) -> bytes:
        key = question, rights.fingerprint
        if (body := self._bodies.get(key)) is None:
            if len(self._bodies) >= MOST_ANSWERS_KEPT:
                self.forget()
            body = question.answer(self.slice, rights)
            size = len(body) + _BYTES_PER_CHARACTER * len(repr(question))
            _budget.spend(self, size)
            self._bodies[key] = body
            self.size += size
        return body

    def forget(self) -> None:
        self._bodies.clear()
        self.size = 0


class _Budget:
    """Counting answers is not enough: callers choose how large a question is, and need no token to ask."""

    def __init__(self) -> None:
        self._holders: WeakSet[Answers] = WeakSet()
        self._spent = 0  # includes answers that have gone since the last count

    def spend(self, holder: Answers, size: int) -> None:
        if self._spent + size > MOST_BYTES_KEPT:
            self._spent = sum(each.size for each in self._holders)
            if self._spent + size > MOST_BYTES_KEPT // 2:
                for each in self._holders:
                    each.forget()
                self._holders.clear()
                self._spent = 0
        self._holders.add(holder)
        self._spent += size


_budget = _Budget()
