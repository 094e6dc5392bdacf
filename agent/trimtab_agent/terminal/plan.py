"""`trimtab env plan`: gathers the pages of a plan, and prints it."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from trimtab_agent.system import rest_client
from trimtab_agent.terminal.errors import CommandFailed
from trimtab_agent.terminal.screen import printable

NO_CHANGE, FAULT, CHANGES = 0, 1, 2
HOSTS_NAMED = 10
Plan = dict[str, Any]
_LISTS = ("changed", "unchanged", "no_facts", "not_configured")
_SIGNS = {"add": "+", "change": "~", "remove": "-", "unmanage": "/", "trigger": "!", "unknown": "?"}
_SAID = {"unmanage": "is no longer managed", "trigger": "would run", "unknown": "may change", "remove": "is removed"}


def run(name: str, files: dict[str, str], as_json: bool) -> int:
    """Returns the exit status."""
    plan = gather(name, files)
    print(json.dumps(plan, indent=2) if as_json else "\n".join(map(_printable, _lines(plan))), flush=True)
    return {"no_change": NO_CHANGE, "fault": FAULT, "changes": CHANGES}[plan["result"]]


def gather(name: str, files: dict[str, str]) -> Plan:
    pages = list(_pages(name, files))
    hosts = {kind: sorted(host for page in pages for host in page[kind]) for kind in _LISTS}
    by_change: dict[str, list[str]] = defaultdict(list)
    by_problem: dict[str, list[str]] = defaultdict(list)
    for page in pages:
        for each in page["differences"]:
            by_change[json.dumps(each["change"])] += each["hosts"]
        for problem, failing in page["failures"].items():
            by_problem[problem] += failing
    groups = _by_hosts(by_change)
    plan = {
        "environment": name,
        "groups": [{"hosts": names, "changes": list(map(json.loads, changes))} for names, changes in groups],
        "failures": [{"hosts": names, "problems": problems} for names, problems in _by_hosts(by_problem)],
        **hosts,
    }
    result, summary = _verdict(plan, pages[0]["is_same_folder"])
    return {"result": result, "summary": summary, **plan}


def _pages(name: str, files: dict[str, str]) -> Iterator[dict[str, Any]]:
    after, rollouts = 0, set()
    while after is not None:
        body = json.dumps({"files": files, "after": after}).encode()
        page = rest_client.call(f"environments/{quote(name, safe='')}/plan/", body)[1]
        rollouts.add(page["rollout"])
        if len(rollouts) > 1:
            raise CommandFailed(f"A rollout began in {name} while it was being planned. Plan again.")
        yield page
        after = page["next"]


def _by_hosts(hosts_by_item: dict[str, list[str]]) -> list[tuple[list[str], list[str]]]:
    """Each set of hosts with all that just those have in common, the largest first."""
    items = defaultdict(list)
    for item, hosts in hosts_by_item.items():
        items[tuple(sorted(hosts))].append(item)
    return [(list(hosts), items[hosts]) for hosts in sorted(items, key=lambda hosts: (-len(hosts), hosts))]


def _verdict(plan: Plan, is_same_folder: bool) -> tuple[str, str]:
    failing = {host for each in plan["failures"] for host in each["hosts"]}
    sure = {
        host
        for group in plan["groups"]
        if any(change["action"] != "unknown" for change in group["changes"])
        for host in group["hosts"]
    }
    counts = {
        "would change": len(sure),
        "may change": len(plan["changed"]) - len(sure),
        "would not change": len(plan["unchanged"]),
        "would fail": len(failing),
        "cannot be planned": len(plan["no_facts"]),
    }
    summary = ", ".join(f"{_count(count)} {what}" for what, count in counts.items() if count)
    summary = f"{summary}." if summary else f"Nothing was planned: no host in {plan['environment']} runs --configure."
    if failing:
        return "fault", summary
    if plan["changed"]:
        return "changes", summary
    if (plan["no_facts"] or not plan["unchanged"]) and not is_same_folder:
        return "changes", f"{summary} The folder is not known to be the present revision, so this counts as a change."
    return "no_change", summary if plan["unchanged"] else f"{summary} The folder is the present revision."


def _lines(plan: Plan) -> Iterator[str]:
    for group in plan["groups"]:
        yield f"On {_named(group['hosts'])}:"
        for change in group["changes"]:
            yield from _change_lines(change)
        yield ""
    for failure in plan["failures"]:
        yield f"Would fail on {_named(failure['hosts'])}:"
        yield from (f"  {problem}" for problem in failure["problems"])
        yield ""
    if plan["no_facts"]:
        yield f"No facts yet, so no plan, for {_named(plan['no_facts'])}"
    if plan["not_configured"]:
        yield f"No agent with --configure, so no revision, on {_named(plan['not_configured'])}"
    yield plan["summary"]


def _change_lines(change: dict[str, Any]) -> Iterator[str]:
    action = change["action"]
    yield f"  {_SIGNS[action]} {change['type']} {change['name']} {_SAID.get(action, '')}".rstrip()
    for each in change["fields"]:
        before, after = ("(not set)" if value is None else value for value in (each["before"], each["after"]))
        yield f"      {each['name']}: {after if action in ('add', 'remove') else f'{before} -> {after}'}"
    yield from (f"      {line}" for line in (change["note"], *change["diff"].split("\n")) if line)


def _named(hosts: list[str]) -> str:
    if len(hosts) == 1:
        return hosts[0]
    more = len(hosts) - HOSTS_NAMED
    return f"{_count(len(hosts))} ({', '.join(hosts[:HOSTS_NAMED])}{f' and {more:,} more' if more > 0 else ''})"


def _count(hosts: int) -> str:
    return f"{hosts:,} host{'s' * (hosts != 1)}"


def _printable(line: str) -> str:
    return printable(line.expandtabs())
