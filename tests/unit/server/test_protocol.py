import asyncio

import pytest

from project.gateway.protocol import JoiningTransport

HEAD = b"HTTP/1.1 200 OK\r\n\r\n"


class Wire(list):
    write = list.append

    def close(self):
        self.append("closed")

    def is_closing(self):
        return "closed" in self


@pytest.mark.parametrize(
    ("then", "sent"),
    [
        (lambda transport: transport.write(b"body"), [HEAD + b"body"]),
        (lambda transport: None, [HEAD]),
        (lambda transport: transport.close(), [HEAD, "closed"]),
    ],
)
def test_a_head_goes_with_its_body_and_is_never_lost(then, sent):
    async def answer():
        transport = JoiningTransport(wire)
        transport.write(HEAD)
        then(transport)
        await asyncio.sleep(0)

    wire = Wire()
    asyncio.run(answer())
    assert wire == sent
