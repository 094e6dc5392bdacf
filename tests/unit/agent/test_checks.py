import asyncio
import contextlib
import errno
import os
import socket
import time

import pytest

from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.services import checks, impairments, probes
from trimtab_agent.services.checks import CheckRunner
from trimtab_agent.services.files import FileService, ServiceFile
from trimtab_agent.services.probes import NoResult, Prober, Result
from trimtab_agent.services.registry import Application
from trimtab_agent.services.reload import load_files
from trimtab_agent.services.slots import Slots
from trimtab_agent.services.store import Store
from trimtab_agent.shared import wire
from trimtab_agent.shared.definitions import CheckDefinition, Registration
from trimtab_agent.shared.services import Service


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(checks, "SOONEST_DEREGISTRATION", 0)
    monkeypatch.setattr(checks, "TICK_SECONDS", 0.002)


class Host:
    """A check runner whose probes give what `answers` has for their service, by default "passing"."""

    def __init__(self, folder):
        self.store = Store(DataFolder(folder))
        self.registry, self.answers, self.is_heard, self.times_asked = self.store.registry, {}, True, 0
        self.probing = self.most_probing = 0
        self.runner = CheckRunner(self.store, self, None, self.is_sent)

    def is_sent(self, _):
        self.times_asked += 1
        return self.is_heard

    async def probe(self, check):
        self.probing += 1
        self.most_probing = max(self.most_probing, self.probing)
        try:
            while (answer := self.answers.get(check.id, "passing")) == "hangs":  # noqa: ASYNC110
                await asyncio.sleep(0.005)
        finally:
            self.probing -= 1
        if isinstance(answer, Exception):
            raise answer
        return Result(answer, "")

    def add(self, name, kind="tcp", **fields):
        with self.store.promised() as registry:
            registry.admit(Application(registration(name, kind, **fields), token=""))

    def status(self, name):
        return self.registry.checks[name].status

    def run(self, scenario):
        async def main():
            running = asyncio.create_task(self.runner.run())
            try:
                await scenario()
            finally:
                running.cancel()
                with contextlib.suppress(asyncio.CancelledError):
                    await running

        asyncio.run(main())


def registration(name, kind="tcp", **fields):
    fields = {"ttl": 3600, "interval": 0.01, **fields}
    return Registration(Service(name, name), (CheckDefinition(name, name, kind, name, **fields),))


async def until(condition):
    async with asyncio.timeout(45):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.001)


def test_only_a_service_that_asked_for_it_and_stays_critical_is_deregistered(tmp_path):
    host = Host(tmp_path)
    for name, after in (("recovers", 0.01), ("never-asked", 0), ("stays-critical", 0.02)):
        host.add(name, "ttl", deregister_after=after)

    async def scenario():
        host.runner.renew("recovers", "warning", "")
        await until(lambda: "stays-critical" not in host.registry.services)

    host.run(scenario)
    assert set(Store(DataFolder(tmp_path)).registry.services) == {"recovers", "never-asked"}


def test_a_service_is_not_deregistered_before_the_server_has_heard_that_it_is_critical(tmp_path):
    host = Host(tmp_path)
    host.add("web", "ttl", deregister_after=0.001)
    host.is_heard = False

    async def scenario():
        await until(lambda: host.times_asked > 2)
        assert "web" in host.registry.services
        host.is_heard = True
        await until(lambda: not host.registry.services)

    host.run(scenario)


def test_a_files_service_is_withdrawn_while_critical_even_over_a_reload_and_returns_when_well(tmp_path):
    host = Host(tmp_path)
    files = [ServiceFile("/web.hcl", [FileService(registration("web", deregister_after=0.01), "")])]
    load_files(host.registry, files)
    host.registry.set_verdict("web", wire.Verdict(wire.IN_SYNC))
    host.answers["web"] = "critical"

    async def scenario():
        await until(lambda: host.registry.report("web").withdrawn)
        load_files(host.registry, files)
        assert host.registry.report("web").withdrawn
        host.answers["web"] = "passing"
        await until(lambda: host.status("web") == "passing")

    host.run(scenario)
    assert not host.registry.report("web").withdrawn


@pytest.mark.parametrize(
    ("trouble", "words"), [(NoResult(impairments.out_of_files()), "cannot open"), (KeyError(), "ends in KeyError")]
)
def test_a_check_that_cannot_be_run_impairs_the_agent_and_neither_fails_nor_passes(tmp_path, trouble, words):
    host = Host(tmp_path)
    host.add("web", deregister_after=0.001)

    async def scenario():
        await until(lambda: host.status("web") == "passing")
        host.answers["web"] = trouble
        await until(lambda: host.status("web") != "passing")
        assert (host.status("web"), host.registry.checks["web"].awaited) == ("warning", True)
        assert words in host.registry.impairments[0].cause
        del host.answers["web"]
        await until(lambda: host.status("web") == "passing" and not host.registry.impairments)

    host.run(scenario)


def test_probes_that_hang_are_bounded_and_those_kept_waiting_are_the_agents_trouble(tmp_path, monkeypatch):
    monkeypatch.setattr(impairments, "file_limit", lambda: 12)
    host = Host(tmp_path)
    for number in range(10):
        host.add(f"web-{number}")
        host.answers[f"web-{number}"] = "hangs"

    host.run(lambda: until(lambda: host.registry.impairments == (impairments.OVERLOADED,)))

    assert host.most_probing == 4
    assert all(check.awaited for check in host.registry.checks.values())


def test_probes_that_hung_before_leave_slots_for_the_others():
    async def entered():
        slots, inside = Slots(file_limit=12), []

        async def probe(hung_before):
            async with slots.one(hung_before=hung_before):
                inside.append(hung_before)
                await asyncio.Event().wait()

        tasks = [asyncio.create_task(probe(each)) for each in [True] * 9 + [False]]
        await until(lambda: len(inside) == 4)
        assert not any(task.done() for task in tasks)
        return inside

    assert asyncio.run(entered()) == [True, True, True, False]


def test_checks_that_start_together_are_spread_over_their_interval(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 100.0)
    slots = Slots(1024)
    first, second = zip(*(slots.stagger(10) for _ in range(1000)), strict=True)

    assert (first[0], round(first[-1])) == (0, 2)
    assert all(95 <= sum(start < each <= start + 1 for each in second) <= 105 for start in range(10))


@pytest.mark.parametrize("number", [errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EADDRNOTAVAIL])
def test_a_shortage_on_the_host_is_no_result(monkeypatch, number):
    async def refuse(*_, **__):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(asyncio, "open_connection", refuse)
    with pytest.raises(NoResult):
        asyncio.run(Prober(None, None).probe(CheckDefinition("a", "a", "tcp", target="127.0.0.1:1")))


def test_a_timeout_while_the_agent_stood_still_is_no_result():
    async def probe(port):
        check = CheckDefinition("a", "a", "tcp", target=f"127.0.0.1:{port}", timeout=0.01)
        asyncio.get_running_loop().call_soon(time.sleep, 0.15)
        await Prober(None, None).probe(check)

    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(NoResult):
        asyncio.run(probe(listener.getsockname()[1]))


def test_a_ttl_does_not_expire_while_the_agent_can_accept_no_renewal(tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "is_out_of_files", lambda: True)
    host = Host(tmp_path)
    host.add("web", "ttl", ttl=0.01, initial="passing")

    async def scenario():
        await until(lambda: host.status("web") != "passing")
        assert (host.status("web"), host.registry.impairments[0].subject) == ("warning", "open files")
        monkeypatch.setattr(checks, "is_out_of_files", probes.is_out_of_files)
        await until(lambda: host.status("web") == "critical")

    host.run(scenario)


@pytest.mark.parametrize("step", [-86400, 86400])
def test_a_ttl_keeps_its_end_over_a_restart_and_a_step_of_the_wall_clock(tmp_path, monkeypatch, step):
    host = Host(tmp_path)
    host.add("web", "ttl")

    async def renew():
        host.runner.renew("web", "passing", "")

    host.run(renew)
    wall, since_boot = time.time() + step, time.clock_gettime(time.CLOCK_BOOTTIME) + 3000
    monkeypatch.setattr(time, "time", lambda: wall)
    monkeypatch.setattr(time, "clock_gettime", lambda _: since_boot)
    later = Host(tmp_path)
    later.run(lambda: asyncio.sleep(0))

    assert later.registry.checks["web"].expires_at - later.store.clock.now() == pytest.approx(600, abs=60)
