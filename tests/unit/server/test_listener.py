import asyncio
import contextlib
import socket

import uvloop

from project.gateway import listener


def test_out_of_files_callers_wait_in_the_queue_and_none_is_lost(monkeypatch):
    monkeypatch.setattr(listener, "PAUSE_SECONDS", 0.001)

    async def scene(exits):
        listening, accepted = socket.create_server(("127.0.0.1", 0)), asyncio.Queue()

        class Noted(asyncio.Protocol):
            connection_made = accepted.put_nowait

        exits.callback(listener.Listener(listening, Noted).close)
        with monkeypatch.context() as short:
            short.setattr(listener, "LAST_FILE", 0)
            for _ in range(3):
                exits.enter_context(socket.create_connection(listening.getsockname()))
            (await accepted.get()).close()
            await asyncio.sleep(20 * listener.PAUSE_SECONDS)  # timers keep their order, so it has looked again
            assert accepted.empty()
        for _ in range(2):
            (await accepted.get()).close()

    async def played():
        with contextlib.ExitStack() as exits:
            await asyncio.wait_for(scene(exits), 60)

    uvloop.run(played())
