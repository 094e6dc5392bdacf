"""The weigher in a forked worker of Nova's, against a stand-in for Trimtab that can misbehave."""

import ast
import http.server
import json
import subprocess
import sys
import threading
import zipfile

import pytest

from tests.support.fleet import client
from tests.support.network import Target
from tests.support.nova.client import ROOT, nova_process
from tests.support.programs import free_port, is_listening
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("weigher")
PACKAGE = ROOT / "integrations/nova"
TOKEN = "the-weighers-secret"
SOUND = {"a": 0, "b": 0, "c": 0, "d": 0}
SHUNNED = SOUND | {"a": -1000, "b": -500}


def verdicts(due=False, valid_for=60, problem=""):
    hosts = [{"name": key, "penalty": penalty, "due_for_trial": due} for key, penalty in (("a", 1), ("b", 0.5))]
    return json.dumps({"hosts": hosts, "valid_for": valid_for, "problem": problem}).encode()


class _Answer(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        trimtab = self.server
        trimtab.calls.append((self.path, self.headers["Authorization"]))
        if trimtab.is_held:
            trimtab.may_answer.acquire()
        self.send_response(trimtab.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(trimtab.text)

    def log_message(self, *_):
        pass


class Trimtab(Target):
    def __init__(self):
        super().__init__()
        self.RequestHandlerClass, self.text = _Answer, verdicts()
        self.calls, self.is_held, self.may_answer = [], False, threading.Semaphore(0)

    def answer_once(self, text):
        """Returns when the weigher has taken it in, and hangs on its next call."""
        if not self.is_held:
            self.is_held = True
            self._next_call(len(self.calls))
        self.text, calls = text, len(self.calls)
        self.may_answer.release()
        self._next_call(calls)

    def _next_call(self, calls):
        until(lambda: len(self.calls) > calls, "the weigher to call")

    def behave(self):
        self.status, self.text, self.is_held = 200, verdicts(), False
        self.may_answer.release(len(self.calls) + 1)
        self.may_answer = threading.Semaphore(0)


class Scheduler:
    def __init__(self, folder, backend, trimtab):
        self.trimtab, self.port, conf = trimtab, free_port(), folder / "nova.conf"
        conf.write_text(
            "[filter_scheduler]\nweight_classes = trimtab_weigher.EvidenceWeigher\n"
            f"[trimtab]\nurl = {trimtab.url}/\ncloud = west\ntoken = {TOKEN}\nrefresh_interval = 1\n"
        )
        self.process = nova_process(["tests.support.nova.rig.weighing", backend, self.port, conf], folder / "log")
        self._http = client(f"http://127.0.0.1:{self.port}")

    def weigh(self, hosts=SOUND):
        return self._http.get(f"/{','.join(hosts)}").json()


@pytest.fixture(scope="module", params=["eventlet", "threading"])
def _running(request, tmp_path_factory):
    with Trimtab() as trimtab:
        scheduler = Scheduler(tmp_path_factory.mktemp("weigher"), request.param, trimtab)
        process = scheduler.process.start()
        try:
            until(lambda: not process.running or is_listening(scheduler.port), "the worker", 120)
            assert process.running, process.output()
            assert trimtab.calls == [], "A thread that runs at a fork can leave the worker with a held lock."
            yield scheduler
        finally:
            trimtab.behave()
            process.stop()
    assert TOKEN not in process.output()


@pytest.fixture
def scheduler(_running):
    _running.trimtab.behave()
    until(lambda: _running.weigh() == SHUNNED, "the verdicts")
    return _running


def test_it_asks_with_its_token_and_weighs_from_memory_while_trimtab_hangs(scheduler):
    scheduler.trimtab.answer_once(verdicts())

    assert scheduler.weigh() == SHUNNED
    assert set(scheduler.trimtab.calls) == {("/api/v1/openstack/verdicts/west/", f"Bearer {TOKEN}")}


def test_verdicts_that_are_old_weigh_nothing(scheduler):
    scheduler.trimtab.answer_once(verdicts(valid_for=0.5))  # the next call comes a second later

    assert scheduler.weigh() == SOUND


@pytest.mark.parametrize(
    ("status", "text", "logged"),
    [
        (200, verdicts(problem="Trimtab is blind."), "Trimtab is blind."),
        (401, b"{}", "answered 401. Check token."),
        (302, verdicts(), "answered 302."),
        (200, b"<html>A proxy's login page", "The answer is not Trimtab's."),
    ],
    ids=["blind", "refused", "redirected", "not-json"],
)
def test_with_no_good_answer_it_weighs_nothing_and_says_why(scheduler, status, text, logged):
    scheduler.trimtab.status, scheduler.trimtab.text = status, text

    until(lambda: logged in scheduler.process.output(), "the warning")
    assert scheduler.weigh() == SOUND


def test_one_host_that_is_due_competes_in_one_pass_for_each_refresh(scheduler):
    scheduler.trimtab.answer_once(verdicts(due=True))

    assert scheduler.weigh(["c", "d"]) == {"c": 0, "d": 0}  # which does not use the trial up
    assert scheduler.weigh() in (SHUNNED | {"a": 0}, SHUNNED | {"b": 0})
    assert scheduler.weigh() == SHUNNED


def test_the_package_builds_and_has_no_syntax_newer_than_python_3_6(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=PACKAGE, check=True)

    (wheel,) = tmp_path.glob("trimtab_weigher-*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as files:
        sources = {name: files.read(name) for name in files.namelist() if name.endswith(".py")}
    assert "trimtab_weigher/weigher.py" in sources
    for name, source in sources.items():
        ast.parse(source, name, feature_version=(3, 6))
