"""The words for each thing that is wrong: its cause, its evidence and the command that cures it.

Every text here is safe to print, and none changes merely because time passes.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from trimtab_agent.watch.openstack.blame import FailingImage, Failure
from trimtab_agent.watch.openstack.known import Build, Hypervisor, Mismatch, Server
from trimtab_agent.watch.openstack.verdicts import Verdict
from trimtab_agent.watch.text import shell_word, shown

Kind = Literal[
    "hypervisor.outage",
    "image.failing",
    "hypervisor.broken",
    "hypervisor.degraded",
    "hypervisor.sidelined",
    "agent.silent",
    "instance.stuck",
    "allocation.leaked",
    "allocation.missing",
]
_MOST_SHOWN = 10
_TEST_BOOT = "with $IMAGE and $FLAVOR set to a sound image and a small flavor"


@dataclass(frozen=True)
class Finding:
    kind: Kind
    host: str  # Nova's name for it, or empty
    subject: str
    cause: str
    remedy: str  # leads up to the command
    command: str
    evidence: dict[str, Any]  # plain JSON
    shared_cause: str  # the same for findings with one cause: `image:ID`, `host:NAME`, `outage` and so on
    probable: bool = False


class Advisor:
    def __init__(self, cloud: str = "") -> None:
        """`cloud` is its name in clouds.yaml, if the commands are to give one."""
        self._openstack = f"openstack --os-cloud={shell_word(cloud)}" if cloud else "openstack"

    def sidelined(self, verdict: Verdict, shared_cause: str) -> Finding:
        host = shown(verdict.host)
        reasons = dict.fromkeys(map(_reason, verdict.failures))
        return Finding(
            "hypervisor.sidelined",
            host,
            host,
            f"Nova {'probably ' if verdict.probable else ''}shuns {host} through no fault of its own, for "
            f"{_count(verdict.counter, 'failed build')}: {some(reasons, '; ')}. It reads as up, but gets a server "
            f"only when no other host fits. {_restart_caveat(verdict)}",
            f"One successful build there clears the counter. Boot a server on it, {_TEST_BOOT}",
            self._test_boot(verdict.host),
            _host_evidence(verdict),
            shared_cause,
            verdict.probable,
        )

    def failing_host(self, verdict: Verdict) -> Finding:
        host, own = shown(verdict.host), verdict.own_failures
        last = own[-1].build
        contrast = f"then booted on {shown(last.attempts[-1].host)}" if last.succeeded else "was not retried"
        return Finding(
            "hypervisor.broken" if verdict.status == "broken" else "hypervisor.degraded",
            host,
            host,
            f"{host} is {'probably ' if verdict.probable else ''}failing builds that succeed elsewhere: "
            f"{len(own)} since its last success. The latest, server {shown(last.server)}, {contrast}. Nova shuns "
            f"the host, and will go on doing so after a repair. {_restart_caveat(verdict)}",
            f"Look for that server in nova-compute's log on {host}. Once it is repaired, boot a server on it, "
            f"{_TEST_BOOT}",
            self._test_boot(verdict.host),
            _host_evidence(verdict),
            f"host:{host}",
            verdict.probable,
        )

    def failing_image(self, image: FailingImage, sidelined: list[str]) -> Finding:
        name, probable = shown(image.id), len(image.builds) == 1 or image.booted_before
        projects = sorted({shown(build.project) for build in image.builds})
        toll = f" Nova now shuns {_count(len(sidelined), 'host')} for it." if sidelined else ""
        if image.booted_before:  # a popular one must not be withdrawn for one owner's bad request, or for an outage
            remedy, command = self._read_fault(image.builds)
            remedy = f"It used to boot, so the cause may be in the requests or in a shared service. {remedy}"
        else:
            remedy = "Keep it from being booted until its owner has repaired it"
            command = f"{self._openstack} image set --deactivate {_operand(image.id)}"
        return Finding(
            "image.failing",
            "",
            name,
            f"Image {name} {'probably cannot' if probable else 'does not'} boot: "
            f"{_count(len(image.builds), 'build')} by project {some(projects)} failed on {len(image.hosts)} hosts, "
            f"and it has booted nowhere{' since' if image.booted_before else ''}.{toll}",
            remedy,
            command,
            {
                "projects": projects,
                "hosts": [shown(host) for host in image.hosts],
                "sidelined": [shown(host) for host in sidelined],
                "builds": [_build_evidence(build) for build in image.builds[-_MOST_SHOWN:]],
            },
            f"image:{name}",
            probable,
        )

    def outage(self, images: list[FailingImage]) -> Finding:
        builds = sorted((build for image in images for build in image.builds), key=lambda build: build.created)
        hosts = sorted({shown(host) for image in images for host in image.hosts})
        return Finding(
            "hypervisor.outage",
            "",
            "builds",
            f"{len(images)} images that used to boot have failed on {len(hosts)} hosts, and nothing has booted since. "
            "Probably something that the hosts share is down, such as the network, image or storage service.",
            *self._read_fault(builds),
            {"hosts": hosts, "builds": [_build_evidence(build) for build in builds[-_MOST_SHOWN:]]},
            "outage",
            probable=True,
        )

    def down_service(self, hypervisor: Hypervisor) -> Finding:
        host, since = shown(hypervisor.host), hypervisor.down_since
        service = f"{_operand(hypervisor.host)} nova-compute"
        if hypervisor.forced_down:
            why = "was forced down"
            remedy = "If the host is sound again, lift that"
            command = f"{self._openstack} --os-compute-api-version 2.11 compute service set --up {service}"
        else:
            why = f"has not reported since {_minute(since)}" if since else "has never reported"
            remedy = f"Start nova-compute on {host}, or check that it reaches the message bus. If it is to stay down"
            command = f"{self._openstack} compute service set --disable {service}"
        return Finding(
            "agent.silent",
            host,
            host,
            f"The compute service of {host} {why}, and is not disabled. Its servers cannot be managed.",
            remedy,
            command,
            {"last_heartbeat": since and since.isoformat(), "forced_down": hypervisor.forced_down},
            f"host:{host}",
        )

    def stuck(self, server: Server, host_is_down: bool) -> Finding:
        host, deleting = shown(server.host), server.task == "deleting"
        doing, since = ("deleting", server.updated) if deleting else ("building", server.created)
        if host_is_down:
            why, first = f"The compute service of {host} is down.", f"Start nova-compute on {host}"
        elif host:
            why, first = f"Likely nova-compute on {host} hangs.", f"Restart nova-compute on {host}"
        else:
            why, first = "No host has taken it, so likely a message was lost.", "Check nova-conductor and the scheduler"
        return Finding(
            "instance.stuck",
            host,
            shown(server.id),
            f'Server "{shown(server.name)}" of project {shown(server.project)} has been {doing} since '
            f"{_minute(since)}. {why}",
            f"{first}. If the server is still stuck then, delete it",
            f"{self._openstack} server delete {_operand(server.id)}",
            {"status": shown(server.status), "task": shown(server.task), "since": since.isoformat()},
            f"host:{host}" if host else "scheduling",
        )

    def leaked(self, mismatch: Mismatch) -> Finding:
        host, consumer, server = shown(mismatch.host), shown(mismatch.consumer), mismatch.server
        held = ", ".join(f"{amount} {shown(name)}" for name, amount in sorted(mismatch.resources.items()))
        allocation = f"{self._openstack} resource provider allocation"
        if server:
            whose = f"That server is on {shown(server.host)}" if server.host else "That server has no host"
            remedy = "Remove this part of its allocation"
            command = f"{allocation} unset --provider={shell_word(mismatch.provider)} {_operand(mismatch.consumer)}"
        else:
            whose = "Nova has no such server, and no such migration under way"
            remedy = "Unless another service that uses Placement owns it, delete it"
            command = f"{allocation} delete {_operand(mismatch.consumer)}"
        return Finding(
            "allocation.leaked",
            host,
            consumer,
            f"Placement holds {held} on {host} for {consumer}. {whose}, so the room is lost to the scheduler.",
            f"{remedy}, with a client that has the osc-placement plugin",
            command,
            _allocation_evidence(mismatch),
            "allocations:leaked",
        )

    def missing(self, mismatch: Mismatch) -> Finding:
        host, consumer = shown(mismatch.host), shown(mismatch.consumer)
        force = " --force" if mismatch.held_elsewhere else ""
        return Finding(
            "allocation.missing",
            host,
            consumer,
            f"Server {consumer} is on {host}, but Placement holds nothing for it there, so the scheduler can give "
            "its room away again.",
            "On a controller, write the allocation anew",
            f"nova-manage placement heal_allocations --instance={shell_word(mismatch.consumer)}{force}",
            _allocation_evidence(mismatch),
            "allocations:missing",
        )

    def _read_fault(self, builds: list[Build]) -> tuple[str, str]:
        """A remedy and its command. Of a deleted server, Nova shows the actions but no fault."""
        if kept := [build for build in builds if build.fault]:
            return "Read the latest fault", f"{self._openstack} server show -c fault {_operand(kept[-1].server)}"
        return (
            "No fault is on record, so search nova-compute's logs for the ID of the latest create request",
            f"{self._openstack} server event list {_operand(builds[-1].server)}",
        )

    def _test_boot(self, host: str) -> str:
        name = shell_word(f"test-boot-{host}")
        return (
            f"{self._openstack} --os-compute-api-version 2.74 server create --host={shell_word(host)} "
            f'--image "$IMAGE" --flavor "$FLAVOR" --nic none --wait {name}; {self._openstack} server delete {name}'
        )


def _reason(failure: Failure) -> str:
    build = failure.build
    server = f"server {shown(build.server)} of project {shown(build.project)}"
    if failure.culprit == "image":
        return f"image {shown(build.image)} of project {shown(build.project)} fails on other hosts too"
    if failure.culprit == "delete":
        return f"{server} was deleted in mid-build"
    if failure.culprit == "request":
        return f"{server} failed wherever it was tried"
    return f"{server} failed there, and nothing shows that the host was the cause"


def _restart_caveat(verdict: Verdict) -> str:
    if verdict.maybe_restarted:
        return "Its compute service has since been down; if it was restarted, the counter is already clear."
    return "If its compute service was restarted since, the counter is already clear; the API does not show that."


def _host_evidence(verdict: Verdict) -> dict[str, Any]:
    return {
        "failed_builds": verdict.counter,
        "last_success": verdict.last_success and verdict.last_success.isoformat(),
        "builds": [
            {**_build_evidence(each.build), "at": each.attempt.ended.isoformat(), "blame": each.culprit}
            for each in verdict.failures[-_MOST_SHOWN:]
        ],
    }


def _build_evidence(build: Build) -> dict[str, Any]:
    return {
        "server": shown(build.server),
        "name": shown(build.name),
        "project": shown(build.project),
        "image": shown(build.image),
        "at": build.attempts[-1].ended.isoformat(),
        "attempts": [f"{shown(attempt.host)} {attempt.outcome}" for attempt in build.attempts],
        "fault": shown(build.fault, 400),
    }


def _allocation_evidence(mismatch: Mismatch) -> dict[str, Any]:
    return {
        "provider": shown(mismatch.provider),
        "project": shown(mismatch.project),
        "resources": {shown(name): amount for name, amount in mismatch.resources.items()},
        "written": mismatch.written_at and mismatch.written_at.isoformat(),
    }


def _operand(text: str) -> str:
    return f"-- {shell_word(text)}" if text.startswith("-") else shell_word(text)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some(texts: Iterable[str], separator: str = ", ", most: int = 3) -> str:
    every = list(texts)
    more = f" and {len(every) - most} more" if len(every) > most else ""
    return separator.join(every[:most]) + more


def _minute(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"
