import asyncio

from apps.monitoring import log_context
from project.gateway.whole_wsgi import WholeWsgi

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
        await WholeWsgi(application, 1)(SCOPE, b"this", send)

    asyncio.run(scene())

    head, body = sent
    assert (head["status"], head["headers"]) == (201, [(b"set-cookie", b"a=1"), (b"set-cookie", b"b=2")])
    assert (body["body"], ended) == (b"got this", ["the-id"])
