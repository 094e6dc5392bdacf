import asyncio
import logging
from unittest.mock import Mock

import psycopg
import pytest
from django import db as database
from django.db import connection
from kombu.exceptions import OperationalError

from apps.core import jobs
from apps.core.changes import current_index
from apps.core.live import DatabaseThreads
from apps.core.models import Cursor
from project import celery


def end_connection(backend):
    with psycopg.connect(**connection.get_connection_params()) as other:
        assert other.execute("SELECT pg_terminate_backend(%s, 45000)", [backend]).fetchone() == (True,)


def own_backend():
    current_index()
    return connection.connection.info.backend_pid


@pytest.mark.production_only
def test_a_jobs_first_run_after_postgresql_is_back_succeeds(transactional_db):
    backends = []

    @jobs.serial_task
    def note_backend():
        backends.append(own_backend())

    note_backend()
    note_backend()
    end_connection(backends[0])
    note_backend()

    assert backends[0] == backends[1] != backends[2]


@pytest.mark.production_only
def test_the_gateways_first_query_after_postgresql_is_back_succeeds(transactional_db):
    thread = DatabaseThreads(1)
    first = asyncio.run(thread(own_backend))
    end_connection(first)

    assert asyncio.run(thread(own_backend)) != first
    asyncio.run(thread(lambda: connection.close()))


@pytest.mark.production_only
def test_the_first_health_check_after_postgresql_is_back_succeeds(transactional_db, client):
    end_connection(own_backend())
    database.close_old_connections()  # as at the start of a real request

    assert client.get("/healthz").status_code == 200


def test_the_api_answers_503_while_the_database_is_away(api):
    with connection.execute_wrapper(Mock(side_effect=database.OperationalError("refused"))):
        response = api.get("/api/v1/hosts/")

    assert (response.status_code, response.headers["Retry-After"]) == (503, "5")
    assert response.json() == {"detail": "The server cannot reach its database."}


@pytest.mark.parametrize(
    ("method", "path"),
    [("GET", "/"), ("GET", "/hosts/"), ("POST", "/login/"), ("GET", "/v1/acl/tokens"), ("PUT", "/v1/acl/policy")],
)
def test_pages_and_acl_calls_answer_503_while_the_database_is_away(method, path, console, caplog):
    with connection.execute_wrapper(Mock(side_effect=database.OperationalError("refused"))):
        response = console.generic(method, path, "username=ann&password=any", "application/x-www-form-urlencoded")

    assert (response.status_code, response.headers["Retry-After"]) == (503, "5")
    assert response.text == "The server cannot reach its database."
    assert caplog.messages == [f"Cannot answer {path}: refused"]


def test_an_unknown_page_is_404_while_the_database_is_away(console):
    with connection.execute_wrapper(Mock(side_effect=database.OperationalError("refused"))):
        response = console.get("/no-such-page/")

    assert (response.status_code, "There is no such page." in response.text) == (404, True)


def test_a_broker_that_is_away_fails_no_caller_and_is_left_alone_for_a_while(monkeypatch, caplog):
    monkeypatch.setattr(celery.app, "send_task", send := Mock(side_effect=OperationalError("refused")))
    monkeypatch.setattr(celery, "_broker_rests_until", 0)
    monkeypatch.setattr(celery, "BROKER_REST_SECONDS", 3600)

    with caplog.at_level(logging.WARNING):
        celery.call("first")
        celery.call("second")

    assert send.call_count == 1
    assert caplog.messages == ["Cannot reach the broker, so first waits for its next turn: refused"]


def test_a_cursor_is_stored_in_one_statement_so_that_workers_cannot_race_to_make_it(db, django_assert_num_queries):
    for index in (3, 5):
        with django_assert_num_queries(1):
            Cursor(job="job", index=index).save()

    assert Cursor.objects.get().index == 5


@pytest.mark.production_only
def test_postgresql_compiles_no_query_and_starts_no_workers():
    with connection.cursor() as cursor:
        cursor.execute("SELECT current_setting('jit'), current_setting('max_parallel_workers_per_gather')")
        assert cursor.fetchone() == ("off", "0")
