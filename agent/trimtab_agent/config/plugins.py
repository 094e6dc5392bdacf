"""Calls a plugin's functions, each time in a new process with a time limit."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from trimtab_agent.config.engine.setting import Failed
from trimtab_agent.config.resources.process import finish
from trimtab_agent.shared.resources import PluginResource, Resource
from trimtab_agent.system.memory_files import memory_file

SECONDS = 30.0
SECONDS_VARIABLE = "TRIMTAB_PLUGIN_SECONDS"
_HOST = Path(__file__).with_name("plugin_host.py")


class _Answer(msgspec.Struct):
    value: Any = None
    undefined: bool = False
    error: str = ""


class Plugins:
    def __init__(self, code: Mapping[str, bytes], resources: Iterable[Resource] = ()) -> None:
        """`code` is by file name. Errors about the sensitive ones among `resources` hold no values."""
        self._code = code
        self._resources = {(each.plugin, each.path): each for each in resources if isinstance(each, PluginResource)}

    def facts(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for file in sorted(self._code):
            answer = self._ask(file, "facts", [], None)
            if isinstance(answer.value, dict):
                yield file, answer.value
            elif not answer.undefined:
                raise Failed(f"plugins/{file}: facts() must return a dict.")

    def call(self, plugin: str, function: str, args: Sequence[Any]) -> Any:
        file = f"{plugin}.py"
        if file not in self._code:
            raise Failed(f"This revision has no plugins/{file}.")
        answer = self._ask(file, function, args, self._resources.get((plugin, args[0])) if args else None)
        if answer.undefined:
            raise Failed(f"plugins/{file} does not define {function}().")
        return answer.value

    def _ask(self, file: str, function: str, args: Sequence[Any], resource: PluginResource | None) -> _Answer:
        seconds = (resource and resource.timeout) or _time_limit()
        sensitive = bool(resource and resource.sensitive)
        call = {
            "file": f"plugins/{file}",
            "code": self._code[file].hex(),
            "function": function,
            "args": args,
            "sensitive": sensitive,
            "seconds": seconds,
            "caller": os.getpid(),
        }
        # A file in memory, unlike a pipe, cannot be held open by a process that the plugin leaves behind.
        with os.fdopen(memory_file("plugin"), "w+b") as exchange:
            exchange.write(msgspec.json.encode(call))
            exchange.seek(0)
            status, said = _run_host(exchange.fileno(), seconds)
            written = os.pread(exchange.fileno(), os.fstat(exchange.fileno()).st_size, 0)
        said = "" if sensitive else said
        if status is None:
            raise Failed(f"plugins/{file}: {function}() did not finish within {seconds:g} s, and was killed.{said}")
        if status or not written:
            how = f"was killed by signal {-status}" if status < 0 else f"ended its process with status {status}"
            raise Failed(f"plugins/{file}: {function}() {how}.{said}")
        answer = msgspec.json.decode(written, type=_Answer)
        if answer.error:
            raise Failed(answer.error + said)
        return answer


def _time_limit() -> float:
    with contextlib.suppress(KeyError, ValueError):
        if 0 < (seconds := float(os.environ[SECONDS_VARIABLE])) <= 86400:
            return seconds
    return SECONDS


def _run_host(exchange: int, seconds: float) -> tuple[int | None, str]:
    """The exit status, or None when the time ran out, and the end of its stderr."""
    process = subprocess.Popen(
        [sys.executable, "-P", _HOST, str(exchange)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,  # what it prints may be secret
        stderr=subprocess.PIPE,
        cwd="/",
        env={name: value for name, value in os.environ.items() if not name.startswith("TRIMTAB_")},
        pass_fds=[exchange],
        start_new_session=True,
    )
    assert process.stderr
    in_time, said = finish(process, process.stderr, seconds)
    return process.returncode if in_time else None, said
