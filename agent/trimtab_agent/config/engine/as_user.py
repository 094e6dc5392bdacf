"""Does a piece of work in a child process that has only one user's rights."""

import os
import pwd
import select
import signal
import time
from collections.abc import Callable, Sequence
from typing import NoReturn, TypeVar

import msgspec

from trimtab_agent.config.engine.setting import Failed

TIME_LIMIT = 30.0  # the user can stop the child with a signal
T = TypeVar("T")


def as_user(user: pwd.struct_passwd, work: Callable[[], T], kind: type[T], groups: Sequence[int] = ()) -> T:
    if os.geteuid() != 0:
        if user.pw_uid != os.geteuid():
            raise Failed(f"Only an agent that runs as root can act as {user.pw_name}.")
        return work()
    reading, writing = os.pipe()
    try:
        try:
            if (child := os.fork()) == 0:
                _work_and_exit(user, groups, work, writing)
        finally:
            os.close(writing)
        try:
            answer = _collect(reading, user)
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    finally:
        os.close(reading)
    try:
        problem, result = msgspec.msgpack.decode(answer, type=tuple[str, msgspec.Raw])
    except msgspec.DecodeError:
        raise Failed(f"The process that acted as {user.pw_name} ended without an answer.") from None
    if problem:
        raise Failed(problem)
    return msgspec.msgpack.decode(result, type=kind)


def _work_and_exit(user: pwd.struct_passwd, groups: Sequence[int], work: Callable[[], object], pipe: int) -> NoReturn:
    try:
        os.closerange(3, pipe)
        os.closerange(pipe + 1, os.sysconf("SC_OPEN_MAX"))
        try:
            os.setgroups(groups)
            os.setresgid(user.pw_gid, user.pw_gid, user.pw_gid)
            os.setresuid(user.pw_uid, user.pw_uid, user.pw_uid)
            answer = "", work()
        except Failed as error:
            answer = error.message, None
        except OSError as error:
            answer = f"As {user.pw_name}: {error.strerror}.", None
        with open(pipe, "wb") as file:
            file.write(msgspec.msgpack.encode(answer))
    finally:
        os._exit(0)


def _collect(pipe: int, user: pwd.struct_passwd) -> bytes:
    deadline = time.monotonic() + TIME_LIMIT
    chunks: list[bytes] = []
    poller = select.poll()
    poller.register(pipe, select.POLLIN)
    while poller.poll(max(deadline - time.monotonic(), 0) * 1000):
        if not (chunk := os.read(pipe, 2**16)):
            return b"".join(chunks)
        chunks.append(chunk)
    raise Failed(f"The process that acted as {user.pw_name} took over {TIME_LIMIT:g} s.")
