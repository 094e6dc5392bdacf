import asyncio
import io
import threading
from wsgiref.util import FileWrapper

from apps.monitoring import log_context
from project.gateway.wsgi import CALLER_LEFT, PIECE_BYTES, Wsgi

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
        await (await Wsgi(application, 1).answer(SCOPE, b"this", "caller", asyncio.Future())).send(send)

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
                assert not gone.done()
                stalled.set()
                await gone

        stalling = asyncio.create_task(wsgi.send_in_pieces(SCOPE, stall, "caller", gone))
        await stalled.wait()
        await wsgi.send_in_pieces(SCOPE, take, "caller", loop.create_future())
        assert files[0].tell() == PIECE_BYTES
        gone.set_result(None)
        await stalling

    asyncio.run(asyncio.wait_for(scene(), 60))

    assert b"".join(message.get("body", b"") for message in sent) == content
    assert ("more_body" in sent[-1], [file.closed for file in files]) == (False, [True, True])


def test_a_request_whose_caller_has_gone_is_finished_if_begun_and_else_dropped():
    begun, free, bodies = threading.Event(), threading.Event(), []

    def application(environ, start_response):
        bodies.append(environ["wsgi.input"].read())
        begun.set()
        free.wait(60)
        start_response("201 Created", [])
        return []

    async def scene():
        wsgi, gone = Wsgi(application, 1), asyncio.Future()
        first, second = (asyncio.create_task(wsgi.answer(SCOPE, body, "caller", gone)) for body in (b"1", b"2"))
        await asyncio.to_thread(begun.wait, 60)
        gone.set_result(None)
        assert (await second).head["status"] == CALLER_LEFT
        free.set()
        assert (await first).head["status"] == 201
        await wsgi.answer(SCOPE, b"3", "caller", asyncio.Future())

    asyncio.run(asyncio.wait_for(scene(), 60))

    assert bodies == [b"1", b"3"]
