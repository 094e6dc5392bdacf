"""Durations as Consul writes them, such as `10s`, `1h30m` and `1.5h`, and as people type them."""

import re

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_PART = re.compile(r"([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})(ns|us|µs|\u03bcs|ms|s|m|h)")
_DAYS = re.compile(r"(?:([0-9]{1,9})w)?(?:([0-9]{1,9})d)?(.*)", re.DOTALL)
_BESIDE_A_UNIT = re.compile(r"(?<=[0-9]) (?=[a-z])|(?<=[a-z]) (?=[0-9])")
LONGEST = 100 * 365 * 86400


def parse_duration(text: str) -> float:
    """Returns seconds, or raises ValueError."""
    text = text.removeprefix("+")
    if text == "0":
        return 0.0
    if not text or _PART.sub("", text):
        raise ValueError("expected a duration such as 10s, 5m or 1h30m")
    return _bounded(sum(float(amount) * _SECONDS[unit] for amount, unit in _PART.findall(text)))


def parse_typed_duration(text: str) -> float:
    """For options and forms. It may also begin with weeks and days, and have spaces: `1w`, `2d 12h`."""
    found = _DAYS.fullmatch(_BESIDE_A_UNIT.sub("", text))
    assert found  # each of its parts may be empty
    weeks, days, rest = found.groups("0")
    return _bounded((7 * int(weeks) + int(days)) * 86400 + parse_duration(rest or ("0" if text else "")))


def _bounded(seconds: float) -> float:
    if seconds > LONGEST:
        raise ValueError("expected a duration under 100 years")
    return seconds


def format_duration(seconds: float) -> str:
    """As Go writes one: `500ms`, `10s`, `1m0s`."""
    if 0 < seconds < 1:
        unit = next((unit for unit in ("ms", "µs") if seconds >= _SECONDS[unit]), "ns")
        return f"{seconds / _SECONDS[unit]:.9g}{unit}"
    minutes, rest = divmod(seconds, 60)
    larger = f"{int(minutes // 60)}h" * (minutes >= 60) + f"{int(minutes % 60)}m" * (minutes >= 1)
    return larger + f"{rest:.9f}".rstrip("0").rstrip(".") + "s"


def describe_seconds(seconds: float) -> str:
    """A rough length of time for a sentence: `45 s`, `3 min`, `2 h`, `4 days`."""
    for size, unit in ((86400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{int(seconds // size)} {unit}"
    return f"{round(seconds, 1):g} s" if seconds < 10 else f"{int(seconds)} s"
