"""`trimtab env push`: sends a folder to a server as an environment's next revision."""

import base64
import json
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

from project.commands.errors import CommandFailed
from trimtab_agent.shared.manifest.problems import BadRevision
from trimtab_agent.shared.manifest.reading import read_site
from trimtab_agent.system import rest_client
from trimtab_agent.system.site_folder import as_on_disk, read_folder

NOT_COMPLETED, HELD = 3, 4


def push(name: str, folder: Path, message: str, *, wait: bool) -> int:
    """Returns the exit status."""
    try:
        files = read_folder(folder)
        read_site(files)  # the server checks again; this saves the upload
    except BadRevision as error:
        problems = [as_on_disk(folder, problem) for problem in error.problems]
        raise CommandFailed("\n".join(["Nothing was pushed.", *problems])) from None
    body = {"files": {path: base64.b64encode(content).decode() for path, content in files.items()}, "message": message}
    route = f"environments/{quote(name, safe='')}/"
    status, rollout = rest_client.call(f"{route}revisions/", json.dumps(body).encode())
    had = "now has" if status == 201 else "already has"
    print(f"{name} {had} revision {rollout['revision'][:12]}. {_progress(rollout)}", flush=True)
    while wait and rollout["state"] == "rolling":
        if hold := _hold(rest_client.call(route)[1]):
            print(f"Not waiting: {name} {hold}.", flush=True)
            return HELD
        time.sleep(1)
        said, rollout = _progress(rollout), rest_client.call(f"rollouts/{rollout['id']}/")[1]
        if _progress(rollout) != said:
            print(_progress(rollout), flush=True)
    return 0 if rollout["state"] in ("rolling", "complete") else NOT_COMPLETED


def _hold(environment: dict[str, Any]) -> str:
    """What only a person can end."""
    if environment["paused"]:
        return "is paused, so the rollout goes on only once it is unpaused"
    return "is in noop, so the rollout goes on only once noop ends" if environment["noop"] else ""


def _progress(rollout: dict[str, Any]) -> str:
    state = rollout["state"].replace("_", " ")
    return rollout["reason"] if state == "rolling" else f"Its rollout is {state}. {rollout['reason']}".strip()
