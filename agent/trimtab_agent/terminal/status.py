"""`trimtab status`: what is wrong, worst first."""

import argparse

from trimtab_agent.system.rest_client import CallFailed
from trimtab_agent.terminal import answers
from trimtab_agent.terminal.answers import Status
from trimtab_agent.terminal.causes import MOST_CAUSES, print_causes
from trimtab_agent.terminal.errors import CommandFailed
from trimtab_agent.terminal.screen import Toned, line, print_json, state
from trimtab_agent.terminal.verbs import CANNOT_TELL
from trimtab_agent.terminal.words import counted

_EXIT_STATUS = {"ok": 0, "warning": 1, "critical": 2, "unknown": CANNOT_TELL}


def run(arguments: argparse.Namespace) -> int:
    try:
        answer = answers.get_status(
            arguments.timeout,
            host=arguments.host,
            environment=arguments.environment,
            label=arguments.label,
            skip_quiet=arguments.skip_quiet or None,
            limit=None if arguments.all or arguments.json else MOST_CAUSES,
        )
        status = answers.read(answer, Status)
    except (CallFailed, CommandFailed) as error:
        # This is an answer too, and so goes where a monitor reads the others.
        if arguments.json:
            print_json({"result": "unknown", "cannot_tell": str(error)})
        else:
            line(state("unknown", "UNKNOWN: Cannot tell what is wrong."), str(error))
        return CANNOT_TELL
    if arguments.json:
        print_json(answer)
    else:
        _print(status, arguments)
    return _EXIT_STATUS[status.result]


def _print(status: Status, arguments: argparse.Namespace) -> None:
    part = [arguments.host, *arguments.label, arguments.environment and f"environment {arguments.environment}"]
    where = f" in {', '.join(filter(None, part))}" if any(part) else ""
    headline = state(status.result, f"{status.result.upper()}: {_headline(status, where)}")
    line(headline, status.cannot_tell)
    if status.cannot_tell and status.causes:
        line("What follows is what Trimtab last saw.")
    if total := sum(status.hosts.values()):
        line(f"{counted(total, 'host')}:", ", ".join(_by_status(status)) + ".")
    if status.findings.quiet:
        how = "left out here" if arguments.skip_quiet else "listed last"
        line(f"Muted, silenced or in maintenance, and {how}: {counted(status.findings.quiet, 'finding')}.")
    for notice in status.notices:
        line(Toned("warn", "Warning:") if notice.is_warning else "Note:", notice.text)
    print_causes(status, "--all")
    if len(status.causes) > 3:  # the top has scrolled away
        line()
        line(headline)


def _by_status(status: Status) -> list[str]:
    return [f"{n:,} {'in ' * (name == 'maintenance')}{name}" for name, n in status.hosts.items() if n]


def _headline(status: Status, where: str) -> str:
    found = status.findings
    if status.cannot_tell:
        return f"Cannot tell what is wrong{where}."
    if status.cause_count:
        counts = [f"{found.critical:,} critical"] * bool(found.critical)
        counts += [counted(found.warning, "warning")] * bool(found.warning)
        total = counted(found.critical + found.warning, "finding")
        return f"{total}{where} ({', '.join(counts)}), from {counted(status.cause_count, 'cause')}."
    if found.quiet:
        return f"Nothing is open{where} but what is muted, silenced or in maintenance."
    if status.result != "ok":
        return f"No finding is open{where}, but not all is well."
    if held := status.hosts.get("maintenance"):
        return f"No finding is open{where}, with {counted(held, 'host')} in maintenance."
    return f"Nothing is wrong{where}."
