"""The process that a plugin runs in. It reads one call from the descriptor it is given, and leaves the answer there."""

import _thread
import contextlib
import json
import math
import os
import signal
import sys
import time
import types

DEEPEST = 32
LARGEST_ANSWER = 1024 * 1024


class NotPlain(Exception):
    pass


def main() -> None:
    with os.fdopen(int(sys.argv[1]), "r+b") as exchange:
        os.set_inheritable(exchange.fileno(), False)
        call = json.load(exchange)
        exchange.seek(0)
        exchange.truncate()
        # The run enforces the time limit. These two are for when it is killed first.
        signal.alarm(math.ceil(call["seconds"]) + 5)
        _thread.start_new_thread(_end_with, (call["caller"],))
        host = os.getpid()
        answer = _answer(call["file"], bytes.fromhex(call["code"]), call["function"], call["args"], call["sensitive"])
        if os.getpid() == host:  # and not a fork that the plugin let return
            exchange.write(answer)
    with contextlib.suppress(Exception):  # the plugin may have closed or replaced it
        sys.stderr.flush()
    os._exit(0)  # without waiting for the plugin's threads


def _end_with(caller: int) -> None:
    while os.getppid() == caller:
        time.sleep(0.2)
    os.killpg(0, signal.SIGKILL)


def _answer(file: str, code: bytes, function: str, args: list[object], sensitive: bool) -> bytes:
    module = sys.modules["trimtab_plugin"] = types.ModuleType("trimtab_plugin")
    try:
        exec(compile(code, file, "exec"), module.__dict__)
        if not hasattr(module, function):
            return b'{"undefined": true}'
        value = getattr(module, function)(*args)
    except BaseException as error:
        return _error(_explain(error, file, sensitive))
    try:
        _check_plain(value, DEEPEST)
        answer = json.dumps({"value": value}).encode()
        if len(answer) > LARGEST_ANSWER:
            raise NotPlain("more than 1 MiB")
    except NotPlain as error:
        defined = getattr(getattr(module, function), "__code__", None)
        place = f"{file}:{defined.co_firstlineno}" if defined and defined.co_filename == file else file
        return _error(f"{place}: {function}() must return plain JSON, not {error}.")
    return answer


def _error(message: str) -> bytes:
    return json.dumps({"error": message[:2000].encode(errors="replace").decode()}).encode()


def _explain(error: BaseException, file: str, sensitive: bool) -> str:
    if isinstance(error, SyntaxError) and error.filename == file:
        return f"{file}:{error.lineno}: {type(error).__name__}: {error.msg}"
    place, step = file, error.__traceback__
    while step:
        if step.tb_frame.f_code.co_filename == file:
            place = f"{file}:{step.tb_lineno}"
        step = step.tb_next
    detail = "its message is withheld, as the resource is sensitive" if sensitive else str(error)
    return f"{place}: {type(error).__name__}: {detail}".removesuffix(": ")


def _check_plain(value: object, depth: int) -> None:
    if depth < 0:
        raise NotPlain(f"something nested over {DEEPEST} deep")
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise NotPlain("a dict with a key that is not text")
        value = [*value, *value.values()]
    if isinstance(value, list | tuple):
        for item in value:
            _check_plain(item, depth - 1)
    elif isinstance(value, str):
        if "\0" in value or value.encode(errors="replace").decode() != value:
            raise NotPlain("text with a NUL or a lone surrogate")
    elif isinstance(value, int | float):
        if not -(2**63) <= value < 2**64 and (isinstance(value, int) or not math.isfinite(value)):
            raise NotPlain("a number that is NaN or beyond 64 bits")
    elif value is not None:
        raise NotPlain(f"a value of type {type(value).__name__}")


if __name__ == "__main__":
    main()
