"""Schemathesis over the OpenAPI schema, as an admin, on one row of each kind. Each call's changes are undone.

TRIMTAB_TEST_EXAMPLES=100 makes it a longer search, with a new seed.
"""

import logging
import os
import traceback

import pytest
import requests
import schemathesis
from django.test import Client
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from tests.support.rows import make_token
from tests.support.specimens import keys_for, specimens_in, undone

SEARCH = int(os.environ.get("TRIMTAB_TEST_EXAMPLES", 0))


@pytest.fixture
def specimens(db, monkeypatch, settings, tmp_path):
    monkeypatch.setattr(logging.getLogger("django.request"), "disabled", True)
    return specimens_in(tmp_path, monkeypatch, settings)


def send(client, case):
    """In this process: no worker runs, so no generated address is ever dialled."""
    given = case.as_transport_kwargs(base_url="http://testserver")
    request = requests.Request(**{key: given.get(key) for key in ("method", "url", "params", "json", "data", "files")})
    request = request.prepare()
    with undone():
        return client.generic(
            request.method, request.path_url, request.body or b"", request.headers.get("Content-Type")
        )


def answers_to(operation, client, specimens):
    answers, cases = [], []

    @settings(max_examples=SEARCH or 2, derandomize=not SEARCH, phases=[Phase.generate], database=None)
    @given(st.one_of([operation.as_strategy(mode) for mode in GenerationMode]), st.integers(0, 4))
    def call(case, die):
        if die < 4:  # a made-up key would get no further than a 404
            case.path_parameters = {key: str(value) for key, value in keys_for(operation.path, specimens).items()}
        cases.append(case)
        answers.append(send(client, case))

    call()
    if keys := keys_for(operation.path, specimens):  # so few throws of the die may never ask for a missing row
        cases[0].path_parameters = dict.fromkeys(keys, "999999")
        answers.append(send(client, cases[0]))
    return answers


def describe(response):
    request = response.wsgi_request
    trace = "".join(traceback.format_exception(*response.exc_info, limit=-4)) if response.exc_info else response.text
    return f"{request.method} {request.get_full_path()[:300]}\n{trace}"


def test_no_generated_request_gets_a_500(specimens):
    secret = make_token(role="admin").secret
    client = Client(raise_request_exception=False, headers={"Authorization": f"Bearer {secret}"})
    schema = schemathesis.openapi.from_dict(client.get("/api/v1/schema/").json())
    operations = [result.ok() for result in schema.get_all_operations()]
    faults, statuses = [], []

    for operation in operations:
        answers = answers_to(operation, client, specimens)
        statuses += [each.status_code for each in answers]
        print(operation.label, sorted({each.status_code for each in answers}))
        faults += [describe(each) for each in answers if each.status_code >= 500][:1]

    print(f"{len(operations)} operations, {len(statuses)} calls, {sum(each < 300 for each in statuses)} served")
    assert not faults, "\n".join(faults)
    assert {200, 201, 204, 400, 404} <= set(statuses)
