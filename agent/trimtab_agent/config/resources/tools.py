"""Runs the host's own tools, such as apt-get, systemctl and useradd, with no way for them to ask a question."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass

from trimtab_agent.config.engine.setting import Missing, ToolFailed
from trimtab_agent.config.resources.process import KEPT_OUTPUT, PATH
from trimtab_agent.system.memory_files import memory_file

_PASSED_ON = ("home", "http_proxy", "https_proxy", "no_proxy")


@dataclass(frozen=True)
class Answer:
    tool: str
    status: int
    output: str
    errors: str

    @property
    def said(self) -> str:
        return "\n".join(filter(None, (self.output.strip(), self.errors.strip())))[-KEPT_OUTPUT:]

    def failure(self) -> ToolFailed:
        ending = f"exited with {self.status}" if self.status >= 0 else f"was killed by signal {-self.status}"
        return ToolFailed(f"{self.tool} {ending}.", self.said)

    def checked(self) -> str:
        if self.status:
            raise self.failure()
        return self.output


def call(*arguments: str, seconds: float = 60.0, env: Mapping[str, str] | None = None) -> Answer:
    """Only the time limit kills it. A transaction outlives a run that is stopped, so it writes to no pipe."""
    tool = arguments[0]
    passed_on = {name: value for name, value in os.environ.items() if name.lower() in _PASSED_ON}
    with open(memory_file("output"), "rb") as output, open(memory_file("errors"), "rb") as errors:
        try:
            process = subprocess.Popen(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                cwd="/",
                env={"PATH": PATH, "LC_ALL": "C.UTF-8", **passed_on, **(env or {})},
                start_new_session=True,
                umask=0o022,
            )
        except OSError as error:
            raise Missing(f"Cannot start {tool}: {error.strerror}.") from None
        in_time = _wait(process, seconds)
        output.seek(0)
        errors.seek(0)
        answer = Answer(tool, process.returncode, *(each.read().decode(errors="replace") for each in (output, errors)))
    if not in_time:
        raise ToolFailed(f"{tool} was killed at its time limit of {seconds:g} s.", answer.said)
    return answer


def _wait(process: subprocess.Popen[bytes], seconds: float) -> bool:
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # stuck in the kernel
            process.wait(5)
        return False
    return True
