"""Reads TRIMTAB_NAME=VALUE lines, as people write them for a shell or for systemd. No message quotes a value."""

import re
from pathlib import Path

from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.shared.text import is_one_line, lookalike

_SETTING = re.compile(
    r"""(?:export\s+)?(?P<name>TRIMTAB_\w+)\s*=
        (?:\s*"(?P<double>[^"]*)" | \s*'(?P<single>[^']*)' | (?!\s*["'])(?P<bare>.*?))
        (?:\s+\#.*)?""",
    re.VERBOSE,
)


def read_env_file(path: Path) -> dict[str, str]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise CannotRun(f"Cannot read {path}: {getattr(error, 'strerror', 'it is not UTF-8')}.") from None
    settings = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith(("#", ";")):
            continue
        found = _SETTING.fullmatch(line) if is_one_line(line.replace("\t", " ")) else None
        if cause := lookalike((found["bare"] or "").strip() if found else line):
            raise CannotRun(f"Line {number} of {path}: {cause}.")
        if not found:
            raise CannotRun(f"Line {number} of {path} is not TRIMTAB_NAME=VALUE.")
        settings[found["name"]] = found["double"] or found["single"] or (found["bare"] or "").strip()
    return settings
