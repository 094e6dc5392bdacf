"""Decides whose fault each failed attempt was.

Trimtab's own scheduler settles this by trying builds. Here nothing can be tried, and Nova stops sending builds to a
host after one or two failures, so the judgement has to rest on what the same request and image did elsewhere.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Literal

from trimtab_agent.watch.openstack.attempts import Record, records
from trimtab_agent.watch.openstack.known import LONG_AGO, Attempt, Build

# `request`: it failed on every host that it was tried on. `delete`: its owner deleted it in mid-build.
Culprit = Literal["host", "image", "request", "delete", "unclear"]

MOST_FAILURES = 50  # kept for each host and each image
RECENT = timedelta(hours=1)  # an image is named for this long after it failed, and while a host pays for it
_TOGETHER = timedelta(minutes=10)  # failures on two hosts that are this close may have one cause


@dataclass(frozen=True)
class Failure:
    attempt: Attempt
    build: Build
    culprit: Culprit


@dataclass(frozen=True)
class FailingImage:
    id: str
    builds: list[Build]  # those since it last booted, oldest first
    hosts: list[str]
    booted_before: bool


@dataclass(frozen=True)
class Blame:
    records: dict[str, Record]
    failures: dict[str, list[Failure]]  # by host: those that Nova still counts
    images: dict[str, FailingImage]
    outage: list[FailingImage]  # images that used to boot and stopped together, with nothing booting since


def assign(builds: Collection[Build], test_boots: Collection[str] = ()) -> Blame:
    """`test_boots` are servers that were pinned to a host with a request known to be sound."""
    by_host, booted = records(builds), _last_boots(builds)
    accompanied = {build.server for build, _ in _companions(builds)}
    singled_out = set(_singled_out(builds, accompanied))
    convicted = {
        host
        for host, record in by_host.items()
        if any(build.succeeded or build.server in test_boots for _, build in record.failures)
    }
    images = _failing_images([build for build in builds if build.server not in test_boots], booted, convicted)
    outage = [image for image in images.values() if image.booted_before]
    last_boot = max((record.success[0].ended for record in by_host.values() if record.success), default=LONG_AGO)
    outage = [image for image in outage if ended(image.builds[0]) > last_boot]
    if len(outage) < 2:
        outage = []
    for image in outage:
        del images[image.id]
    of_images = {build.server for image in images.values() for build in image.builds}
    of_outage = {build.server for image in outage for build in image.builds}

    def culprit(attempt: Attempt, build: Build) -> Culprit:
        if attempt.outcome == "cancelled":
            return "delete"
        if build.succeeded or build.server in test_boots:
            return "host"
        if build.server in of_images:
            return "image"
        if build.server in of_outage or len(_failed_on(build) - convicted) > 1:
            return "request"
        return "host" if build.server in singled_out else "unclear"

    failures = {
        host: _with_repeats_convicted([Failure(*pair, culprit(*pair)) for pair in record.failures], booted, accompanied)
        for host, record in by_host.items()
    }
    return Blame(by_host, failures, images, outage)


def evidence(builds: Collection[Build], hosts: Collection[str], now: datetime) -> set[str]:
    """The servers whose builds `assign` needs in order to judge these hosts as it would with all the builds."""
    kept: list[Build] = []
    for host, record in records(builds).items():
        if host in hosts:
            kept += [build for _, build in record.failures[-MOST_FAILURES:]]
            kept += [record.success[1]] if record.success else []
    booted = _last_boots(builds)
    counted = {build.image for build in kept if not build.succeeded}
    for image, failed in _failed_since_boot(builds, booted).items():
        if image in counted or now - ended(failed[-1]) < RECENT:
            kept += failed[-MOST_FAILURES:]
    servers = {build.server for build in kept}
    kept += [other for build, other in _companions(builds) if build.server in servers]
    servers = {build.server for build in kept}
    kept += [boot for failed, boot in _runs_of_failures(builds) if any(each.server in servers for each in failed)]
    newest = sorted(booted.values(), key=ended)[-1000:]  # a cloud can boot each snapshot once, without end
    kept += newest + [booted[build.image] for build in kept if build.image in booted]
    return {build.server for build in kept}


def ended(build: Build) -> datetime:
    return build.attempts[-1].ended


def _last_boots(builds: Iterable[Build]) -> dict[str, Build]:
    return {build.image: build for build in sorted((b for b in builds if b.succeeded and b.image), key=ended)}


def _failed_since_boot(builds: Iterable[Build], booted: dict[str, Build]) -> dict[str, list[Build]]:
    failed = defaultdict(list)
    for build in sorted((b for b in builds if b.image and not b.succeeded and _failed_on(b)), key=ended):
        if build.image not in booted or ended(build) > ended(booted[build.image]):
            failed[build.image].append(build)
    return failed


def _runs_of_failures(builds: Iterable[Build]) -> Iterator[tuple[list[Build], Build]]:
    """Each run of failed builds of one image that has ended, and the successful build that ended it."""
    runs: dict[str, list[Build]] = defaultdict(list)
    for build in sorted((each for each in builds if each.image and each.attempts), key=ended):
        if build.attempts[-1].outcome == "failed":
            runs[build.image].append(build)
        elif build.succeeded and build.image in runs:
            yield runs.pop(build.image), build


def _companions(builds: Collection[Build]) -> Iterator[tuple[Build, Build]]:
    """Builds that failed on one host, each with one that failed on another for what may be the same reason.

    That is an image which has since been repaired, or an outage. An aborted build is not retried, so these are all
    that speak for its host.
    """
    for run, _ in _runs_of_failures(builds):
        yield from _nearest_elsewhere(run)
    failed = sorted((each for each in builds if each.attempts and each.attempts[-1].outcome == "failed"), key=ended)
    yield from ((one, other) for one, other in _nearest_elsewhere(failed) if abs(ended(one) - ended(other)) < _TOGETHER)


def _nearest_elsewhere(failed: list[Build]) -> Iterator[tuple[Build, Build]]:
    for in_order in (failed, failed[::-1]):
        other = None
        for previous, build in pairwise(in_order):
            other = other if _failed_on(previous) == _failed_on(build) else previous
            if other and len(_failed_on(build)) == 1:
                yield build, other


def _failing_images(builds: list[Build], booted: dict[str, Build], convicted: set[str]) -> dict[str, FailingImage]:
    images = {}
    for image, failed in _failed_since_boot(builds, booted).items():
        hosts = {host for build in failed for host in _failed_on(build)}
        if len(hosts - convicted) > 1 and any(b.attempts[-1].outcome == "failed" for b in failed):
            images[image] = FailingImage(image, failed, sorted(hosts), image in booted)
    return images


def _with_repeats_convicted(failures: list[Failure], booted: dict[str, Build], accompanied: set[str]) -> list[Failure]:
    """One aborted build may be its owner's doing. Several owners' builds of images that boot elsewhere are not."""
    doubtful = [
        each
        for each in failures
        if each.culprit == "unclear" and each.build.image in booted and each.build.server not in accompanied
    ]
    if len({each.build.project for each in doubtful}) < 2:
        return failures
    return [Failure(each.attempt, each.build, "host") if each in doubtful else each for each in failures]


def _failed_on(build: Build) -> set[str]:
    return {attempt.host for attempt in build.attempts if attempt.outcome == "failed"}


def _singled_out(builds: Iterable[Build], accompanied: set[str]) -> Iterator[str]:
    """Servers that had no other host to try, as when they are pinned, and whose image then booted."""
    for failed, boot in _runs_of_failures(builds):
        if len({host for build in failed for host in _failed_on(build)}) == 1:
            for build in failed:
                # A delete takes the fault with it. Then only its owner's own success speaks for the request.
                retriable = build.fault.startswith("Exceeded maximum number of retries")
                if retriable or (not build.fault and build.project == boot.project and build.server not in accompanied):
                    yield build.server
