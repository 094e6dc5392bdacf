import asyncio
import ipaddress
import os
import sys
from uuid import uuid4

import msgspec
import pytest

from tests.support.programs import command_line
from tests.support.waiting import until
from trimtab_agent.config import child, facts, memory, outbox, pauses, plugins, run_output
from trimtab_agent.config.engine.setting import Failed
from trimtab_agent.config.folder import ConfigData
from trimtab_agent.config.plugins import Plugins
from trimtab_agent.config.report import report_of
from trimtab_agent.config.result import Result
from trimtab_agent.config.schedule import Schedule
from trimtab_agent.shared import runs
from trimtab_agent.shared.resources import PluginResource
from trimtab_agent.shared.runs import ConfigOrders, Event


def gather(**code):
    return facts.gather(Plugins({f"{name}.py": text.encode() for name, text in code.items()}))


@pytest.fixture
def folder(tmp_path):
    folder = ConfigData(tmp_path)
    folder.create()
    return folder


def test_built_in_facts_describe_this_host_and_hold_still():
    found = gather()

    assert found == gather()
    assert (found["hostname"], found["cpu"]["count"]) == (os.uname().nodename, os.cpu_count())
    assert found["memory"]["total_mb"] > 0
    assert not any(ipaddress.ip_address(each).is_loopback for each in found["addresses"])


def test_a_plugin_may_print_and_is_not_given_the_agents_secrets(monkeypatch, capfd):
    monkeypatch.setenv("TRIMTAB_JOIN", "secret")
    found = gather(a="import os\nprint('hi')\ndef facts(): return {'join': os.getenv('TRIMTAB_JOIN')}", b="x = 1")

    assert found["join"] is None
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def facts():\n  return 1 / 0", "plugins/a.py:2: ZeroDivisionError"),
        ("\n\ndef facts(:", "plugins/a.py:3: SyntaxError"),
        ("def facts(): return {'a': {1}}", "plugins/a.py:1: .* plain JSON, not a value of type set"),
        ("def facts(): return {'a': float('nan')}", "NaN"),
        ("def facts(): return []", "must return a dict"),
        ("def facts(): return {'os': 1}", '"os" is built in'),
        ("def facts(): return {'a': 'x' * 300_000}", 'The largest is "a"'),
        ("import os\nos._exit(0)", "ended its process"),
    ],
)
def test_a_faulty_plugin_is_named(code, message):
    with pytest.raises(Failed, match=message):
        gather(a=code)


def test_two_plugins_may_not_give_one_fact():
    with pytest.raises(Failed, match=r"plugins/b.py: .* also comes from plugins/a.py"):
        gather(**dict.fromkeys("ab", "def facts(): return {'rack': 1}"))


def test_a_plugin_that_hangs_is_killed_with_what_it_started(tmp_path, monkeypatch):
    code = f"import os\nos.system('sleep 60 & echo $! > {tmp_path}/new; mv {tmp_path}/new {tmp_path}/pid; wait')"
    finish = plugins.finish

    def wait_from_when_it_hangs(process, pipe, _seconds):
        until((tmp_path / "pid").exists)
        return finish(process, pipe, 0.01)

    monkeypatch.setattr(plugins, "finish", wait_from_when_it_hangs)
    with pytest.raises(Failed, match="did not finish within 30 s"):
        gather(a=code)
    until(lambda: not command_line(int((tmp_path / "pid").read_text())), seconds=10)


def test_a_failed_call_keeps_the_end_of_its_stderr_and_not_its_stdout():
    code = b"import os\ndef read(name): os.system('echo out; seq 100000 >&2'); raise ValueError('no')"
    with pytest.raises(Failed, match=r"(?s)^plugins/a.py:2: ValueError: no\n.{1990,2000}$") as failure:
        Plugins({"a.py": code}).call("a", "read", ["x"])
    assert failure.value.message.endswith("99999\n100000")


def test_a_resources_timeout_ends_its_plugins_call():
    resource = PluginResource(path="x", plugin="a", timeout=0.05)
    with pytest.raises(Failed, match=r"did not finish within 0.05 s"):
        Plugins({"a.py": b"import time\ndef read(name): time.sleep(60)"}, [resource]).call("a", "read", ["x"])


def test_an_error_about_a_sensitive_resource_holds_no_value():
    code = {"db.py": b"import sys\ndef write(name, given): print(given, file=sys.stderr); raise ValueError(given)"}
    host = Plugins(code, [PluginResource(path="root", plugin="db", sensitive=True)])

    with pytest.raises(Failed, match="hunter2"):
        host.call("db", "write", ["guest", {"password": "hunter2"}])
    with pytest.raises(Failed, match=r"plugins/db.py:2: ValueError") as failure:
        host.call("db", "write", ["root", {"password": "hunter2"}])
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize(("changes", "room", "events"), [(20, 30_000, 21), (20, 1500, None), (5001, 10**7, 5000)])
def test_a_report_fits_with_its_failures_and_true_counts(changes, room, events):
    changed = Event("file", "/a", "content", "changed", "corrective", diff="x" * (20_000 if changes == 20 else 0))
    failed = Event("file", "/b\udcff", "content", "failed", message="\0" + "y" * 100, before=["\udcff"])
    result = Result(events=[changed] * changes + [failed])
    encoded = msgspec.json.encode(report_of(result, uuid4(), room))
    report = msgspec.json.decode(encoded, type=runs.RunReport)

    assert len(encoded) <= room
    assert (report.counts["corrective"], report.events[0].status) == (changes, "failed")
    assert len(report.events) == events if events else len(report.events) < changes
    assert "too large" in report.warnings[0]


def test_a_full_outbox_drops_its_oldest(folder, monkeypatch):
    monkeypatch.setattr(outbox, "MOST_REPORTS", 2)
    box = outbox.Outbox(folder)
    for order in range(4):
        box.add(report_of(Result(order=order), uuid4(), 10_000))

    assert (len(box), next(box.waiting())[1].order) == (2, 2)


def test_a_damaged_pause_still_pauses(folder):
    (folder.path / pauses.FILE).write_text("{")
    assert pauses.current(folder)
    pauses.end(folder)
    assert pauses.current(folder) is None


def test_a_host_that_moves_into_a_paused_environment_runs_to_leave_unless_it_is_paused_itself():
    schedule, orders = Schedule(), ConfigOrders(5, 100, paused="ana", leave=True)
    assert [schedule.due(0, orders, 4, paused, True) for paused in (True, False)] == ["", "order"]
    schedule.began(orders)
    schedule.ended(0, "order", must_repeat=True)

    assert [schedule.due(now, orders, 4, False, True) for now in (0.5, 2)] == ["", "order"]
    assert schedule.due(2, ConfigOrders(5, 100, paused="ana"), 4, False, True) == ""


def test_when_runs_are_due():
    schedule, orders = Schedule(), ConfigOrders(5, 100)

    def run_if_due(now, orders=orders, taken=5, paused=False, connected=True, missed=False):
        if trigger := schedule.due(now, orders, taken, paused, connected):
            schedule.began(orders)
            schedule.ended(now, trigger, missed)
        return trigger

    assert [run_if_due(0, paused=True), run_if_due(1), run_if_due(89), run_if_due(112)] == ["", "start", "", "interval"]
    assert [run_if_due(113, ConfigOrders(8, 100), taken=8), run_if_due(113, ConfigOrders(9, 100))] == ["", "order"]
    assert run_if_due(114, ConfigOrders(9, 100)) == ""
    assert [run_if_due(115, ConfigOrders(5, 100, paused="ana")), run_if_due(116)] == ["", "order"]
    assert run_if_due(300, connected=False, missed=True) == "interval"
    assert [run_if_due(301, connected=False), run_if_due(302, missed=True)] == ["", "interval"]
    assert [run_if_due(302.5), run_if_due(304), run_if_due(305)] == ["", "interval", ""]


def test_a_run_that_cannot_start_reports_its_order_and_its_interpreter(folder, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(folder.path))
    memory.note_polled_orders(folder, ConfigOrders(7, 1800, False, ""))
    asyncio.run(child.run_in_child(folder, "order"))
    _, report = next(outbox.Outbox(folder).waiting())

    assert (report.order, report.outage) == (7, False)
    assert report.error == f"The run's process could not be started with {folder.path}: Permission denied."


def test_a_report_tells_of_an_outage():
    assert report_of(Result(outage="Connection refused."), uuid4(), 2**20).outage


@pytest.mark.parametrize(
    ("kind", "name", "before", "after", "diff", "shown"),
    [
        ("file", "ensure", "directory", "file", "+new", "ensure: directory -> file"),
        ("file", "content", "sha256:a", "sha256:b", "+new", "content"),
        ("command", "run", None, ["/bin/sh", "-c", "echo 'a b'"], "", "run: echo 'a b'"),
        ("command", "run", None, ["echo", "a b"], "", "run: echo 'a b'"),
        ("sysctl", "value", "1", 1, "", 'value: "1" -> 1'),
    ],
)
def test_an_event_shows_its_values_as_a_person_would_write_them(kind, name, before, after, diff, shown):
    event = Event(kind, "x", name, runs.CHANGED, "", before=before, after=after, diff=diff)

    assert run_output.describe(Result(events=[event])).splitlines()[0].endswith(f"x, {shown}")
