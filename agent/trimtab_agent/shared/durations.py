"""Durations as Consul writes them: `10s`, `1h30m`, `1.5h`."""

import re

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_PART = re.compile(r"([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})(ns|us|µs|\u03bcs|ms|s|m|h)")
LONGEST = 100 * 365 * 86400


def parse_duration(text: str) -> float:
    """Returns seconds, or raises ValueError."""
    text = text.removeprefix("+")
    if text == "0":
        return 0.0
    if not text or _PART.sub("", text):
        raise ValueError("expected a duration such as 10s, 5m or 1h30m")
    seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in _PART.findall(text))
    if seconds > LONGEST:
        raise ValueError("expected a duration under 100 years")
    return seconds


def describe_seconds(seconds: float) -> str:
    """A rough length of time for a sentence: `45 s`, `3 min`, `2 h`, `4 days`."""
    for size, unit in ((86400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{int(seconds // size)} {unit}"
    return f"{round(seconds, 1):g} s" if seconds < 10 else f"{int(seconds)} s"
