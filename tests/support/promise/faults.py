"""What is broken in the fleet. Each knows the findings that report it, and the others that it makes true."""

import contextlib
import itertools
import shutil
import threading

import httpx

from tests.support.promise.hosts import PATIENCE, SIMULATED
from tests.support.promise.installs import HEARTBEAT
from tests.support.waiting import until

_numbers = itertools.count()


class Fault:
    kinds = ()
    consequences = ()
    bound = 5  # seconds

    def __init__(self, server, host, image):
        self.server, self.host, self.image = server, host, image

    def __str__(self):
        return f"{type(self).__name__} on {self.host.name}"

    def is_reported_by(self, finding):
        return finding["kind"] in self.kinds and self._is_here(finding)

    def explains(self, finding):
        return finding["kind"] in self.kinds + self.consequences and self._is_here(finding)

    def _is_here(self, finding):
        return finding["host"] == self.host.name or finding["subject"] == self.host.service

    def tidy_up(self):
        """What an operator does after mending it, once Trimtab is back."""


class DeadHost(Fault):
    kinds = ("agent.silent",)
    consequences = ("service.down", "hypervisor.broken")
    bound = 3 * HEARTBEAT + 5

    def inflict(self):
        self.host.agent.process.kill()

    def mend(self):
        self.host.restart()


class FailingService(Fault):
    kinds = ("service.down",)
    consequences = ("check.failing",)

    def inflict(self):
        self.host.target.status = 500

    def mend(self):
        self.host.target.status = 200


class EmptiedServiceFile(Fault):
    kinds = ("service.stale",)

    def inflict(self):
        self._text = self.host.service_file.read_text()
        self._write("")

    def mend(self):
        self._write(self._text)

    def _write(self, text):
        self.host.service_file.write_text(text)


class UnwritableFile(Fault):
    kinds = ("run.failed",)
    consequences = ("resource.drifted",)
    bound = 15

    def inflict(self):
        self._aside = self.host.managed_folder.rename(self.host.managed_folder.with_name("aside"))
        self.host.managed_folder.write_text("in the way")
        assert not self.host.apply()

    def mend(self):
        self.host.managed_folder.unlink()
        self._aside.rename(self.host.managed_folder)  # a file that had to be made again would be drift

    def tidy_up(self):
        until(self.host.apply, "a good run", PATIENCE)


class HandEdit(Fault):
    kinds = ("resource.drifted",)

    def inflict(self):
        (self.host.managed_folder / "motd").write_text("by hand")

    def mend(self):
        (self.host.managed_folder / "motd").write_text(self.host.name)


class _HypervisorFault(Fault):
    """It shows only when a build goes there, so a user keeps launching."""

    kinds = ("hypervisor.broken", "hypervisor.degraded")
    bound = 30

    def inflict(self):
        self._break()
        self._over, self._user = threading.Event(), threading.Thread(target=self._launch, daemon=True)
        self._user.start()

    def _launch(self):
        launched = 0
        while launched < 16 and not self._over.wait(2):
            request = {"name": f"vm-{next(_numbers)}", "image": self.image, "vcpus": 1, "memory_mb": 32}
            with contextlib.suppress(httpx.TransportError):
                answer = self.server.http.post("/api/v1/instances/", json=request, headers=self.server.as_admin)
                launched += answer.is_success and self.server.is_healthy("/healthz/full")

    def mend(self):
        self._over.set()
        self._user.join()
        self._repair()

    def tidy_up(self):
        def are_all_deleted():
            left = [row for row in self.server.rows("instances", page_size=1000) if row["state"] != "deleted"]
            for row in left:
                self.server.http.delete(f"/api/v1/instances/{row['id']}/", headers=self.server.as_admin)
            return not left

        until(are_all_deleted, "the instances to go", PATIENCE)
        self.server.api("POST", f"hypervisors/{self.host.name}/clear/")


class BrokenPool(_HypervisorFault):
    """Canaries fail too."""

    def _break(self):
        self._guests = self.host.agent.data / "pool" / "guests"
        shutil.rmtree(self._guests, ignore_errors=True)  # the first build makes it
        self._guests.write_text("in the way")

    def _repair(self):
        self._guests.unlink()
        self._guests.mkdir()


class FailingBuilds(_HypervisorFault):
    """Canaries pass."""

    def _break(self):
        self.host.restart(f"{SIMULATED}&fails=builds")

    def _repair(self):
        self.host.restart()


# A round has one of each. Two broken hypervisors and a dead host would leave no control for an experiment.
FAMILIES = ((DeadHost,), (FailingService, EmptiedServiceFile, UnwritableFile, HandEdit), (BrokenPool, FailingBuilds))
