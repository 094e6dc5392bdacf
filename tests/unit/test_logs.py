import asyncio
import json
import logging
import sys

import httpx
import pytest
from a2wsgi import WSGIMiddleware
from django.core.exceptions import ImproperlyConfigured

from apps.monitoring.tracing import Traced
from project import logs

KEY = "Zq3vJ8mXw1Lr5TfB7nYc9KdH2sPa4GeU6oIb"


def record(message, exc_info=None):
    return logging.LogRecord("apps.any", logging.ERROR, __file__, 1, "%s", (message,), exc_info)


@pytest.mark.parametrize(
    ("said", "logged"),
    [
        ("redis://:s3cr@t@cache:6379/0 is away", "redis://[hidden]@cache:6379/0 is away"),
        ("GET /v1/kv/a?token=abc&x=1 failed", "GET /v1/kv/a?[hidden] failed"),
        ("Authorization: Bearer any-shape-at-all", "Authorization: Bearer [hidden]"),
        (f"ttk_{KEY} ttj_{KEY}.ab12 whsec_{KEY}+/=", "[hidden] [hidden] [hidden]"),
        (f"/password/reset/MQ/cx1abc-{KEY}/", "/password/reset/MQ/[hidden]/"),
        ("/v1/acl/token/any!shape /v1/acl/token/self", "/v1/acl/token/[hidden] /v1/acl/token/self"),
        ("login with pass/word1 or pass%2Fword1", "login with [hidden] or [hidden]"),
        ("https://monitor.example.org/ping/abc is away", "[hidden] is away"),
        ("Why? /hosts/web-1.example.org/ ops@example.org", "Why? /hosts/web-1.example.org/ ops@example.org"),
    ],
)
def test_secrets_are_hidden_in_messages_and_tracebacks(monkeypatch, said, logged):
    monkeypatch.setenv("TRIMTAB_EMAIL_URL", "smtp://user:pass%2Fword1@mail")
    monkeypatch.setenv("TRIMTAB_DEADMAN_URL", "https://monitor.example.org/ping/abc")
    try:
        raise ValueError(said)
    except ValueError:
        failure = record(said, sys.exc_info())

    line = json.loads(logs.JsonFormatter().format(failure))

    assert (line["message"], line["exception"].splitlines()[-1]) == (logged, f"ValueError: {logged}")
    assert logs.TextFormatter().format(failure).count(logged) == 2


def test_a_message_is_one_line():
    assert logs.TextFormatter().format(record("/a\nERROR forged\x1b")).endswith(r"apps.any: /a\nERROR forged\x1b")


@pytest.mark.parametrize("name", ["TRIMTAB_LOG_FORMAT", "TRIMTAB_LOG_LEVEL", "TRIMTAB_ACCESS_LOG"])
def test_a_bad_setting_is_named(monkeypatch, name):
    monkeypatch.setenv(name, "loud")
    with pytest.raises(ImproperlyConfigured, match=f"{name} must be one of"):
        logs.configuration()


def test_each_request_has_its_own_id_in_its_answer_and_in_lines_from_the_thread_that_serves_it():
    def answer_with_a_log_line(environ, start_response):
        start_response("200 OK", [])
        return [logs.JsonFormatter().format(record("hello")).encode()]

    async def ask(given):
        transport = httpx.ASGITransport(Traced(WSGIMiddleware(answer_with_a_log_line, workers=2)))
        async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
            return await asyncio.gather(*(client.get("/", headers={"X-Request-ID": each}) for each in given))

    answers = asyncio.run(ask(["from-the-proxy", "", "short", 'not "sane" at all', "x" * 129]))

    kept, *made = ids = [answer.headers["X-Request-ID"] for answer in answers]
    assert [answer.json()["request_id"] for answer in answers] == ids
    assert (kept, len(set(made)), {len(each) for each in made}) == ("from-the-proxy", 4, {32})
