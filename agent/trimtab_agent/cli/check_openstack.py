"""`trimtab-agent check-openstack`."""

import argparse
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from datetime import timedelta
from importlib.util import find_spec

from trimtab_agent.cli.checks import conclude, indented
from trimtab_agent.runtime.status import aligned
from trimtab_agent.shared import looks
from trimtab_agent.watch.openstack.diagnosis import NEVER_SEEN, Diagnosis, diagnose
from trimtab_agent.watch.openstack.findings import Finding
from trimtab_agent.watch.openstack.known import Gap, Known, progress
from trimtab_agent.watch.openstack.verdicts import Capacity
from trimtab_agent.watch.text import shown

_NO_EXTRA = (
    "This command needs OpenStack's libraries. Install the agent with its openstack extra: "
    "pip install './agent[openstack]' in Trimtab's source."
)
_MOST_BUILDS_LISTED = 3
_ADMIN_CLOUD = "ADMIN_CLOUD"  # a placeholder: with no --os-cloud, a command could go to another cloud
_USE_AN_ADMIN = (
    f"This credential has access rules. In a command, replace {_ADMIN_CLOUD} with an admin's entry in clouds.yaml."
)


def check(arguments: argparse.Namespace) -> int:
    known, cloud, is_limited = Known(), arguments.cloud or "", False
    try:
        is_limited = _read(known, arguments)
    except Exception as error:  # only its type is shown, since its text could quote a request
        known.gaps = [Gap("hosts", f"The check broke off with {type(error).__name__}.")]
    diagnosis = diagnose(known, _ADMIN_CLOUD if is_limited else cloud)
    text = _as_json(diagnosis, known, cloud) if arguments.json else "\n".join(_as_table(diagnosis, known, is_limited))
    return conclude(text, bool(diagnosis.findings), diagnosis.coverage)


def _read(known: Known, arguments: argparse.Namespace) -> bool:
    """Returns whether the credential has access rules, which would refuse the commands that cure."""
    if not find_spec("openstack"):
        known.gaps = [Gap("hosts", _NO_EXTRA)]
        return False
    from trimtab_agent.watch.openstack.clouds_yaml import BadCloud, connect
    from trimtab_agent.watch.openstack.reader import read_through

    try:
        client = connect(arguments.cloud)
    except BadCloud as error:
        known.gaps = [Gap("hosts", str(error))]
        return False
    for _ in read_through(client, known, arguments.time_limit, timedelta(seconds=arguments.stuck_after)):
        if not (so_far := progress(known)).done:
            print(f"So far: {so_far}.", file=sys.stderr)
    return client.has_access_rules


def _unseen(diagnosis: Diagnosis, known: Known) -> str:
    if not any(gap.pending for gap in diagnosis.gaps):
        return diagnosis.why
    so_far = progress(known)
    reach = f" Builds were read back to {so_far.back_to:%Y-%m-%d %H:%M} UTC." if so_far.back_to else ""
    return f"{diagnosis.why} The check {so_far}.{reach} A longer --time-limit lets it go on."


def _as_json(diagnosis: Diagnosis, known: Known, cloud: str) -> str:
    findings = [asdict(each) for each in diagnosis.findings]
    if diagnosis.coverage != looks.OBSERVED:  # or an empty list would read as clean
        findings.append({"kind": looks.UNSEEN, "host": "", "subject": shown(cloud), "cause": _unseen(diagnosis, known)})
    report = {
        "coverage": diagnosis.coverage,
        "findings": findings,
        "hosts": {
            shown(host): {"status": verdict.status, "failed_builds": verdict.counter}
            for host, verdict in diagnosis.verdicts.items()
        },
        "capacity": {
            "in_service": asdict(diagnosis.capacity),
            "sidelined": asdict(diagnosis.sidelined),
            "failing": asdict(diagnosis.failing),
        },
        "never_seen": NEVER_SEEN,
    }
    return json.dumps(report, indent=2)


def _as_table(diagnosis: Diagnosis, known: Known, is_limited: bool) -> Iterator[str]:
    if not diagnosis.findings and diagnosis.coverage != looks.OBSERVED:
        yield f"Could not tell: {_unseen(diagnosis, known)}"
        return
    if diagnosis.findings:
        yield from _findings(diagnosis)
        if is_limited:
            yield from ("", *indented(_USE_AN_ADMIN, ""))
    else:
        yield "Clean: Nova's records show no shunned host, stuck server, down service or wrong allocation."
        yield f"The check {progress(known)}."
    if diagnosis.coverage != looks.OBSERVED:
        yield from ("", f"Could not tell the rest: {_unseen(diagnosis, known)}")
    yield from ("", *indented(NEVER_SEEN, ""))


def _findings(diagnosis: Diagnosis) -> Iterator[str]:
    for idle, why in ((diagnosis.sidelined, "through no fault of theirs"), (diagnosis.failing, "for failing builds")):
        if idle.hosts:
            yield from indented(
                f"Nova shuns {idle.hosts} of {diagnosis.capacity.hosts} hosts {why}.{_share(idle, diagnosis.capacity)}",
                "",
            )
            yield ""
    rows = [(each.kind, each.host or "-", each.subject) for each in diagnosis.findings]
    yield from aligned([("KIND", "HOST", "SUBJECT"), *rows])
    for finding in diagnosis.findings:
        yield from ("", f"{finding.kind} {finding.subject}", *indented(finding.cause), *_builds(finding))
        yield from (*indented(f"{finding.remedy}:"), f"    {finding.command}")


def _share(part: Capacity, whole: Capacity) -> str:
    if not whole.memory_mb:
        return ""
    return (
        f" They hold {part.memory_mb / whole.memory_mb:.0%} of the cloud's memory and {part.vcpus:,} of its "
        f"{whole.vcpus:,} CPUs, and have {part.free_memory_mb // 1024:,} GiB free."
    )


def _builds(finding: Finding) -> Iterator[str]:
    for build in finding.evidence.get("builds", [])[-_MOST_BUILDS_LISTED:]:
        yield f"  - {build['at'][:19]}Z {build['server']}: {', '.join(build['attempts'])}"
