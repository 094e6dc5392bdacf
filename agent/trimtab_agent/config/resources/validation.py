"""Tests a file's new content with its `validate` command, before anything is changed."""

import contextlib
import os
from collections.abc import Iterator, Sequence

from trimtab_agent.config.engine import drafts
from trimtab_agent.config.engine.node import Node
from trimtab_agent.config.engine.records import Draft
from trimtab_agent.config.engine.setting import Failed
from trimtab_agent.config.engine.step import Step
from trimtab_agent.config.resources.process import execute
from trimtab_agent.shared.manifest.validators import with_path
from trimtab_agent.shared.resources import Command


def require_valid(step: Step, node: Node, validator: Sequence[str], content: bytes, mode: int | None = None) -> None:
    """Not in noop, which writes nothing. `mode` is the declared one."""
    if not validator or step.run.setting.noop:
        return
    with _copy(step, node, content, 0o700 if (mode or 0) & 0o111 else 0o600) as path:
        command = Command(path="validate", run=tuple(with_path(validator, path)))
        status, output = execute(command, command.run, "The validate command", step.is_secret)
    if status:
        ending = f"exited with {status}" if status > 0 else f"was killed by signal {-status}"
        said = output.replace(path, step.resource.path)
        raise Failed(f"The new content was not put in place, as the validate command {ending}.{said}")


@contextlib.contextmanager
def _copy(step: Step, node: Node, content: bytes, mode: int) -> Iterator[str]:
    """Beside the file, where its relative includes are, unless another user could swap it there."""
    is_beside = node.folder.trusted and os.access(node.folder.path, os.W_OK)
    draft = Draft(node.folder.path if is_beside else os.path.realpath(step.run.setting.records), drafts.draft_name())
    step.run.records.announce({}, (), draft)
    path = f"{draft.folder.rstrip('/')}/{draft.name}"
    try:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
        yield path
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)  # noqa: PTH108 - the command is given it as text
