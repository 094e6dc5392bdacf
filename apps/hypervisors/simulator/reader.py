"""Reads scenarios and settings. Errors are BadInput, and name the field."""

import math
from importlib.resources import files
from typing import Any

from msgspec import inspect

from apps.hypervisors.scheduler.settings import Settings
from apps.hypervisors.simulator.scenario import Abuse, Fault, Scenario
from trimtab_agent.shared.documents import decode, parse_json
from trimtab_agent.shared.fields import Fields

_SHIPPED = files("apps.hypervisors.simulator") / "scenarios"
_MOST_REQUESTS = 100_000
_LONGEST = 30 * 86_400.0
_BASE = Scenario()


def shipped_names() -> list[str]:
    return sorted(file.name.removesuffix(".json") for file in _SHIPPED.iterdir() if file.name.endswith(".json"))


def shipped(name: str) -> Scenario:
    return read_scenario((_SHIPPED / f"{name}.json").read_bytes())


def read_scenario(raw: bytes) -> Scenario:
    fields = Fields(parse_json(decode(raw)))
    hosts = fields.whole("hosts", 1, 10_000, _BASE.hosts)
    images = fields.whole("images", 1, 1000, _BASE.images)
    host_size = fields.whole("host_size", 1, 100, _BASE.host_size)
    requests = fields.whole("requests", 0, _MOST_REQUESTS, _BASE.requests)
    start = fields.number("start", 0, _LONGEST)
    gap = fields.number("gap", 0, 86_400, _BASE.gap)
    if requests * gap > _LONGEST:
        raise fields.error("gap", "times requests is more than 30 days")
    scenario = Scenario(
        about=fields.name("about"),
        hosts=hosts,
        host_size=host_size,
        vms=fields.whole("vms", 0, 128 * host_size, _BASE.vms),
        empty=frozenset(fields.wholes("empty", 0, hosts - 1)),
        new=frozenset(fields.wholes("new", 0, hosts - 1)),
        requests=requests,
        start=start,
        gap=gap,
        tenants=fields.whole("tenants", 1, 1000, _BASE.tenants),
        images=images,
        private=fields.flag("private"),
        build_time=fields.number("build_time", 0.1, 3600, _BASE.build_time),
        failure_time=fields.number("failure_time", 0.1, 3600, _BASE.failure_time),
        canary_time=fields.number("canary_time", 0.1, 3600, _BASE.canary_time),
        faults=tuple(_fault(each, hosts, images) for each in fields.tables("faults")),
        abuse=tuple(_abuse(each, hosts, start + requests * gap) for each in fields.tables("abuse")),
        settings=_settings(fields.table("settings"), _BASE.settings),
    )
    fields.finish()
    return scenario


def read_settings(raw: bytes, base: Settings) -> Settings:
    return _settings(Fields(parse_json(decode(raw))), base)


def _fault(fields: Fields, hosts: int, images: int) -> Fault:
    fault = Fault(
        hosts=_some_or_all(fields, "hosts", hosts),
        images=_some_or_all(fields, "images", images),
        start=fields.number("from", 0, 1e12),
        until=fields.number("until", 0, 1e12, math.inf),
        rate=fields.number("rate", 0, 1, 1.0),
        hang=fields.flag("hang"),
        spares_canaries=fields.flag("spares_canaries"),
    )
    if fault.until <= fault.start:
        raise fields.error("until", 'must be later than "from"')
    fields.finish()
    return fault


def _abuse(fields: Fields, hosts: int, span: float) -> Abuse:
    abuse = Abuse(
        every=fields.number("every", 0.1, 86_400, 10.0),
        count=fields.whole("count", 1, _MOST_REQUESTS) or None,
        accounts=fields.whole("accounts", 1, 1000, 1),
        image=_choice(fields, "image", ["fresh", "same", "published"], "fresh"),
        fails_on=_some_or_all(fields, "fails_on", hosts),
        pin=fields.whole("pin", 0, hosts - 1) if fields.has("pin") else None,
        prefer=fields.whole("prefer", 0, hosts - 1) if fields.has("prefer") else None,
    )
    if abuse.count is None and span / abuse.every > _MOST_REQUESTS:
        raise fields.error("every", f"makes more than {_MOST_REQUESTS} requests")
    fields.finish()
    return abuse


def _some_or_all(fields: Fields, key: str, count: int) -> frozenset[int] | None:
    numbers = fields.wholes(key, 0, count - 1)
    if fields.has(key) and not numbers:
        raise fields.error(key, "is empty; leave it out to mean all")
    return frozenset(numbers) or None


def _choice(fields: Fields, key: str, choices: list[str], default: str) -> str:
    value = fields.text(key) if fields.has(key) else default
    if value not in choices:
        raise fields.error(key, f"must be one of: {', '.join(choices)}")
    return value


def _settings(fields: Fields, base: Settings) -> Settings:
    """The names and ranges come from the struct itself."""
    values: dict[str, Any] = {}
    struct = inspect.type_info(Settings)
    assert isinstance(struct, inspect.StructType)
    for each in struct.fields:
        name, default = each.name, getattr(base, each.name)
        match each.type:
            case inspect.IntType(ge=int(low), le=int(high)):
                values[name] = fields.whole(name, low, high, default)
            case inspect.FloatType(ge=least, le=most) if least is not None and most is not None:
                values[name] = fields.number(name, least, most, default)
            case inspect.EnumType(cls=options):
                values[name] = options(_choice(fields, name, [option.value for option in options], default))
    fields.finish()
    return Settings(**values)
