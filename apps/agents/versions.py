"""Which agents are older than the server."""

import re

from trimtab_agent import __version__


def is_behind(version: str) -> bool:
    """An agent that has not said its version is not known to be."""
    return bool(version) and _numbers(version) < _numbers(__version__)


def _numbers(version: str) -> list[int]:
    release = re.match(r"[0-9.]*", version)
    return [int(part) for part in (release[0] if release else "").split(".") if part]
