"""The demo's revisions. They manage files inside the demo's own folder, and nothing else."""

import json
import shlex
from pathlib import Path

from apps.agents.models import Environment, Host
from apps.core.actor import SYSTEM
from apps.environments.actions.environments import run_host, save_environment
from apps.environments.actions.rollouts import push
from apps.environments.models import HostConfig, Rollout, Run
from apps.findings.kinds import Kind
from apps.findings.models import Finding
from project.commands.demo.agents import folder_of
from project.commands.supervisor import Supervisor

PRODUCTION, STAGING = ("web-1", "web-2"), ("stage-1",)
PATIENCE = 60
_TEMPLATE = b"# {{ host }} in {{ environment }}\nworkers = {{ facts.cpu.count }}\nlog_level = {{ vars.log_level }}\n"


def _conf(host: str) -> Path:
    return folder_of(host) / "etc" / "web.conf"


def _revision(hosts: tuple[str, ...], owner: str = "") -> dict[str, bytes]:
    lines = ["variables: {log_level: warning}", "groups:"]
    for host in hosts:
        lines += [
            f"  - match: {{name: {host}}}",
            "    resources:",
            f"      - {{type: directory, path: {json.dumps(str(_conf(host).parent), ensure_ascii=False)}}}",
            "      - type: file",
            f"        path: {json.dumps(str(_conf(host)), ensure_ascii=False)}",
            "        template: web.conf",
            *([f"        owner: {owner}"] if owner else []),
        ]
    return {"site.yaml": "\n".join([*lines, ""]).encode(), "files/web.conf": _TEMPLATE}


def push_revisions() -> None:
    """Before the agents start, so that their first runs have them."""
    for name, hosts in (("production", PRODUCTION), ("staging", STAGING)):
        push(name, _revision(hosts), actor=SYSTEM, message="Configure the web tier")
        save_environment(Environment.objects.get(name=name), actor=SYSTEM, soak_seconds=2)


def stage(supervisor: Supervisor) -> list[str]:
    have_run = HostConfig.objects.filter(managed=True).exclude(last_run=None)
    if not supervisor.run_until(lambda: have_run.count() == len(PRODUCTION + STAGING), PATIENCE):
        return ["         Its agents did not all run; see above."]
    push("staging", _revision(STAGING, owner="no-such-user"), actor=SYSTEM, message="Give web.conf to its own user")
    drifter = Host.objects.get(name=PRODUCTION[0])
    for _ in range(3):
        _drift(supervisor, drifter)
    supervisor.run_until(Rollout.objects.filter(state=Rollout.State.HALTED).exists, PATIENCE)
    _edit_by_hand(_conf(PRODUCTION[1]))
    drifted = Finding.objects.open().filter(kind=Kind.RESOURCE_DRIFTED, host=PRODUCTION[1])
    supervisor.run_until(drifted.exists, PATIENCE)
    return [
        f"         A file on {drifter} keeps being edited by hand, and a revision has failed in staging.",
        f"         {PRODUCTION[1]} has drifted. Watch it happen to {drifter}:",
        f"           echo hotfix >> {shlex.quote(str(_conf(drifter.name)))}",
    ]


def _edit_by_hand(path: Path) -> None:
    path.write_text(path.read_text().replace("warning", "debug"))


def _drift(supervisor: Supervisor, host: Host) -> None:
    corrected = Run.objects.filter(host=host, state="corrective")
    before = corrected.count()
    _edit_by_hand(_conf(host.name))
    run_host(host, actor=SYSTEM)
    supervisor.run_until(lambda: corrected.count() > before, PATIENCE)
