"""The private parts of libraries that Trimtab stands on. pyproject.toml holds each library to the series tried here."""

import inspect
import tomllib
from importlib.metadata import version

import pytest
from django.http import HttpResponse
from django.test import RequestFactory
from django.utils.log import log_response
from jinja2 import StrictUndefined, UndefinedError
from kombu.transport import filesystem, redis, virtual
from packaging.requirements import Requirement
from packaging.version import Version
from rest_framework.request import Request

from apps.core.middleware import unlogged


@pytest.mark.parametrize("name", ["django", "djangorestframework", "jinja2", "kombu"])
def test_the_next_series_is_not_allowed_until_it_has_been_tried(pytestconfig, name):
    declared = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]["dependencies"]
    (allowed,) = [each.specifier for each in map(Requirement, declared) if each.name == name]
    tried = Version(version(name))

    assert tried in allowed
    assert f"{tried.major}.{tried.minor + 1}" not in allowed


@pytest.mark.parametrize(
    ("method", "parameters"),
    [
        (filesystem.Channel._put, ["self", "queue", "payload", "kwargs"]),
        (redis.Channel._put, ["self", "queue", "message", "kwargs"]),
        (virtual.Transport._deliver, ["self", "message", "queue"]),
    ],
)
def test_kombu_still_has_the_methods_that_the_brokers_use(method, parameters):
    assert list(inspect.signature(method).parameters) == parameters


def test_kombu_still_takes_messages_through_get_many():
    assert "self._get_many(self._active_queues" in inspect.getsource(virtual.Channel.drain_events)


def test_django_still_skips_a_response_that_is_marked_as_logged(caplog):
    log_response("unmarked", response=HttpResponse(status=503))
    log_response("marked", response=unlogged(HttpResponse(status=503)))

    assert caplog.messages == ["unmarked"]


def test_rest_framework_still_keeps_django_s_request():
    plain = RequestFactory().post("/")

    assert Request(plain)._request is plain


def test_jinja_still_lets_an_undefined_value_raise_its_error():
    with pytest.raises(UndefinedError):
        StrictUndefined(name="port")._fail_with_undefined_error()
