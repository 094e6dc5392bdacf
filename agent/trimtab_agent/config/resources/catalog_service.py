"""The type catalog_service: one service file each, in a folder that holds nothing else."""

import hashlib
import os
import re
import stat
from pathlib import Path

from trimtab_agent.config.engine.events import Change, event
from trimtab_agent.config.engine.labels import label_stray
from trimtab_agent.config.engine.node import ABSENT, digest_of
from trimtab_agent.config.engine.private import DRAFT, write_private
from trimtab_agent.config.engine.records import canonical
from trimtab_agent.config.engine.run import Run
from trimtab_agent.config.engine.step import ENSURE, PRESENT, Step, Values
from trimtab_agent.shared.resources import CatalogService
from trimtab_agent.shared.runs import CHANGED, FAILED, PENDING, unlisted_service

TYPE = "catalog_service"
_HASH_SHOWN = len("sha256:") + 12


def file_name(service_id: str) -> str:
    readable = re.sub(r"[^A-Za-z0-9_-]", "_", service_id[:64])
    return f"{readable}-{hashlib.sha256(service_id.encode()).hexdigest()[:16]}.json"


def apply(step: Step, resource: CatalogService) -> None:
    path = step.run.setting.services / file_name(resource.path)
    content = canonical({"service": resource.definition})
    # Only a hash is reported: a check's URL and headers may hold secrets, and never leave the host.
    present = {ENSURE: PRESENT, "definition": digest_of(content), "mode": "0600"}
    wishes = {ENSURE: ABSENT} if resource.absent else present
    if not step.compare(wishes, _read(path)):
        if resource.path in step.run.setting.unlisted:
            step.run.outcome.events.append(unlisted_service(resource.path, resource.origin))
        return
    for change in step.changes:
        if change.property == "definition":
            change.before, change.after = (each and each[:_HASH_SHOWN] for each in (change.before, change.after))
    if not step.begin(wishes):
        return
    if resource.absent:
        path.unlink()
    else:
        write_private(path, [content])
    step.verify(wishes, _read(path))


def _read(path: Path) -> Values:
    try:
        status = path.lstat()
    except FileNotFoundError:
        return {ENSURE: ABSENT}
    definition = digest_of(path.read_bytes()) if stat.S_ISREG(status.st_mode) else None
    return {ENSURE: PRESENT, "definition": definition, "mode": f"{stat.S_IMODE(status.st_mode):04o}"}


def remove_strays(run: Run) -> None:
    folder, noop = run.setting.services, run.setting.noop
    try:
        names = set(os.listdir(folder))
    except FileNotFoundError:
        return
    names -= {file_name(each.path) for each in run.catalog.values() if isinstance(each, CatalogService)}
    if DRAFT in names and not noop:
        (folder / DRAFT).unlink()
    earlier_ids = [key.partition(":")[2] for key in run.records.earlier_keys if key.startswith(f"{TYPE}:")]
    ids = {file_name(each): each for each in earlier_ids}
    for name in sorted(names - {DRAFT}):
        label = label_stray(name, None if run.records.problem else list(ids), lost=True)
        change = Change(ENSURE, label, PRESENT, ABSENT, message="The catalog does not declare it.")
        status = PENDING if noop else CHANGED
        try:
            if not noop:
                (folder / name).unlink()
        except OSError as error:
            status, change.message = FAILED, f"Cannot remove {folder / name}: {error.strerror}."
            if name in ids:
                run.remembered.add(f"{TYPE}:{ids[name]}")
        run.outcome.events.append(event(TYPE, ids.get(name, name), "", status, change))
