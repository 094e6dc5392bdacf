"""`trimtab-agent enc`. Puppet copies standard output into its errors, so only a whole answer ever goes there."""

import argparse
import contextlib
import json
import os
import re
import signal
import sys
from collections.abc import Iterator
from typing import Any

from trimtab_agent.cli.enc_cache import AnswerCache
from trimtab_agent.cli.env_file import read_env_file
from trimtab_agent.system.rest_client import CallFailed, ServerAway, call

PATIENCE = 10  # Puppet sets no limit of its own
_NOT_CLASSIFIED = (404, 409)
# Puppet reads the answer as YAML, which refuses these when raw. It refuses the others as surrogate pairs.
_NOT_PLAIN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def classify(arguments: argparse.Namespace) -> int:
    if arguments.env_file:
        os.environ |= read_env_file(arguments.env_file)
    cache, route = AnswerCache(arguments.cache, arguments.certname), f"puppet/enc/{arguments.certname}/"
    try:
        with _in_time():
            answer = _checked(call(route, timeout=PATIENCE)[1])
    except ServerAway as trouble:
        if (kept := cache.use()) is None:
            return _fail(f"{trouble} There is no earlier answer for {arguments.certname}.")
        print(f"trimtab-agent: {trouble} Giving the answer of {kept.answered_at}.", file=sys.stderr)
        answer = kept.answer
    except CallFailed as refusal:
        if refusal.status in _NOT_CLASSIFIED:
            cache.forget()  # or an outage would bring it back
        return _fail(str(refusal))
    else:
        if (before := cache.keep(answer)) and before.uses:
            told = {"answered_at": before.answered_at, "uses": before.uses, "was_current": before.answer == answer}
            with contextlib.suppress(CallFailed), _in_time():
                call(f"{route}cache-uses/", json.dumps(told).encode(), timeout=PATIENCE)
    text = _NOT_PLAIN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(answer, ensure_ascii=False))
    sys.stdout.buffer.write(text.encode() + b"\n")
    return 0


def _checked(answer: Any) -> dict[str, Any]:
    if not isinstance(answer, dict) or not all(isinstance(answer.get(key), dict) for key in ("classes", "parameters")):
        raise ServerAway("TRIMTAB_URL did not answer as a Trimtab server does.")
    return answer


def _fail(reason: str) -> int:
    print(f"trimtab-agent: {reason}", file=sys.stderr)
    return 1


@contextlib.contextmanager
def _in_time() -> Iterator[None]:
    """A socket's own timeout starts again with every byte."""

    def give_up(*_: object) -> None:
        raise TimeoutError(f"no answer in {PATIENCE} s")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(PATIENCE)
    try:
        yield
    finally:
        signal.alarm(0)
