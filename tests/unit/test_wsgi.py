import asyncio
import io
from wsgiref.util import FileWrapper

from apps.monitoring import log_context
from project.gateway.wsgi import PIECE_BYTES, Wsgi

SCOPE = {"method": "POST", "path": "/", "query_string": b"", "http_version": "1.1"}


def test_an_answer_keeps_its_parts_and_repeated_headers_and_its_request_is_ended_under_its_id():
    ended, sent = [], []

    class Parts(list):
        def close(self):
            ended.append(log_context.request_id.get())

    def application(environ, start_response):
        start_response("201 Created", [("Set-Cookie", " a=1"), ("Set-Cookie", " b=2")])
        return Parts([b"got ", environ["wsgi.input"].read()])

    async def send(message):
        sent.append(message)

    async def scene():
        log_context.request_id.set("the-id")
        await (await Wsgi(application, 1).answer(SCOPE, b"this", "caller")).send(send)

    asyncio.run(scene())

    head, body = sent
    assert (head["status"], head["headers"]) == (201, [(b"set-cookie", b"a=1"), (b"set-cookie", b"b=2")])
    assert (body["body"], ended) == (b"got this", ["the-id"])


def test_a_stalled_reader_holds_no_thread_and_its_file_is_read_no_further():
    content, files, sent = b"123" * PIECE_BYTES + b"end", [], []

    def application(_environ, start_response):
        start_response("200 OK", [])
        files.append(io.BytesIO(content))
        return FileWrapper(files[-1])

    async def take(message):
        sent.append(message)

    async def scene():
        wsgi, stalled, loop = Wsgi(application, 1), asyncio.Event(), asyncio.get_running_loop()
        gone = loop.create_future()

        async def stall(message):
            if message.get("body"):
                stalled.set()
                await gone

        stalling = asyncio.create_task(wsgi.send_in_pieces(SCOPE, stall, gone))
        await stalled.wait()
        await wsgi.send_in_pieces(SCOPE, take, loop.create_future())
        assert files[0].tell() == PIECE_BYTES
        gone.set_result(None)
        await stalling

    asyncio.run(asyncio.wait_for(scene(), 60))

    assert b"".join(message.get("body", b"") for message in sent) == content
    assert ("more_body" in sent[-1], [file.closed for file in files]) == (False, [True, True])
