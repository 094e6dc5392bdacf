"""Makes a repeated read cheap: it is parsed once, and answered once for each state of the catalog."""

import functools
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

from trimtab_agent.shared.acl import Rights
from trimtab_agent.shared.catalog import Slice
from trimtab_agent.shared.consul_reads import Question, Read, parse_read

MOST_ANSWERS_KEPT = 64


@functools.lru_cache(maxsize=512)
def read_at(path: str, raw_query: str) -> Read | None:
    """Like `parse_read`, given the query as it is in the URL."""
    return parse_read(path, parse_qsl(raw_query, keep_blank_values=True))


@dataclass
class Answers:
    """Those given from one slice."""

    slice: Slice
    _bodies: dict[tuple[Question, str], bytes] = field(default_factory=dict)

    def to(self, question: Question, rights: Rights) -> bytes:
        key = question, rights.fingerprint
        if (body := self._bodies.get(key)) is None:
            if len(self._bodies) >= MOST_ANSWERS_KEPT:
                self._bodies.clear()
            body = self._bodies[key] = question.answer(self.slice, rights)
        return body
