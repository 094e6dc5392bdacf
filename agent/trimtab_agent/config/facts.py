"""The built-in facts. They are read on the host, and none changes unless someone changes the host."""

import os
import platform
from pathlib import Path
from typing import Any

import msgspec

from trimtab_agent.config.engine.setting import Failed
from trimtab_agent.config.interfaces import read_interfaces
from trimtab_agent.config.plugins import Plugins
from trimtab_agent.shared.runs import MOST_FACT_BYTES
from trimtab_agent.shared.text import quoted, storable


def gather(plugins: Plugins) -> dict[str, Any]:
    facts = built_in()
    owners = dict.fromkeys(facts, "is built in")
    for file, added in plugins.facts():
        for name in added:
            if name in owners:
                raise Failed(f"plugins/{file}: the fact {quoted(name)} {owners[name]}. Give it another name.")
            owners[name] = f"also comes from plugins/{file}"
        facts |= added
    if len(msgspec.json.encode(facts)) > MOST_FACT_BYTES:
        largest = max(facts, key=lambda name: len(msgspec.json.encode(facts[name])))
        raise Failed(f"The facts take over {MOST_FACT_BYTES // 1024} KiB. The largest is {quoted(largest)}.")
    return facts


def built_in() -> dict[str, Any]:
    system, interfaces = os.uname(), read_interfaces()
    cpu, memory = _table("/proc/cpuinfo"), _table("/proc/meminfo")
    return {
        "hostname": storable(system.nodename),
        "os": _operating_system(),
        "kernel": system.release,
        "architecture": system.machine,
        "cpu": {"count": os.cpu_count() or 1, "model": cpu.get("model name") or cpu.get("cpu", "")},
        "memory": {"total_mb": int(memory.get("MemTotal", "0").split()[0]) // 1024},
        "addresses": [each.partition("/")[0] for interface in interfaces.values() for each in interface["addresses"]],
        "interfaces": interfaces,
    }


def _operating_system() -> dict[str, str]:
    try:
        release = platform.freedesktop_os_release()
    except (OSError, UnicodeDecodeError):
        release = {}
    return {
        "id": release.get("ID", "linux"),
        "version": release.get("VERSION_ID", ""),
        "name": release.get("PRETTY_NAME", "Linux"),
    }


def _table(path: str) -> dict[str, str]:
    """The first block of a file of `name: value` lines."""
    try:
        block = Path(path).read_text(errors="replace").partition("\n\n")[0]
    except OSError:
        return {}
    return {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in block.splitlines())}
