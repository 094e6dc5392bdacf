import pytest

from trimtab_agent.services.http.connection import OneContentType

ONCE = b"Content-Type: application/octet-stream\r\n"
TWICE = ONCE + b"content-type: application/json\r\n"
GET = b"GET /v1/kv/a HTTP/1.1\r\nHost: a\r\n\r\n"


def put(types, body=b"{}", framing=None):
    framing = framing or b"Content-Length: %d" % len(body)
    return b"PUT /v1/kv/a HTTP/1.1\r\nHost: a\r\n" + types + framing + b"\r\n\r\n" + body


def through(*pieces):
    connection = OneContentType()
    return b"".join(connection.mended(piece) for piece in pieces)


def test_every_request_of_a_connection_keeps_its_first_content_type():
    sent, wanted = [put(TWICE), GET, b"", put(TWICE + TWICE), put(ONCE)], put(ONCE) + GET + put(ONCE) * 2
    assert through(*sent) == through(b"".join(sent)) == wanted


def test_a_value_that_looks_like_a_request_is_whole_wherever_it_is_cut():
    value = GET + put(TWICE)
    sent = put(TWICE, value)
    for cut in range(len(sent) - len(value), len(sent) + 1):
        assert through(sent[:cut], sent[cut:], put(TWICE)) == put(ONCE, value) + put(ONCE)
    for cut in range(len(sent) - len(value)):
        assert through(sent[:cut], sent[cut:]).endswith(value)


@pytest.mark.parametrize(
    "framing",
    [
        b"Transfer-Encoding: chunked",
        b"Content-Length: 0\r\nTransfer-Encoding: chunked",
        b"Content-Length: 0\r\nContent-Length: 500",
        b"Content-Length: +0",
        b"Upgrade: websocket",
    ],
)
def test_nothing_is_changed_after_a_request_whose_end_is_not_plain(framing):
    assert through(put(TWICE, b"", framing), put(TWICE)) == put(ONCE, b"", framing) + put(TWICE)
