"""The types file, directory and link. Any of them may find any other in its place."""

import errno
import os
import stat
from typing import Any

from trimtab_agent.config.engine import drafts
from trimtab_agent.config.engine.accounts import group_id, user_id
from trimtab_agent.config.engine.attributes import Attributes, give
from trimtab_agent.config.engine.events import LARGEST_DIFFED, describe_content
from trimtab_agent.config.engine.node import ABSENT, DIRECTORY, FILE, LINK, Node, digest_of
from trimtab_agent.config.engine.records import Draft
from trimtab_agent.config.engine.setting import Failed, Missing
from trimtab_agent.config.engine.step import ENSURE, Step, Values
from trimtab_agent.config.engine.walk import NotADirectory, split
from trimtab_agent.config.resources.inheritance import attributes_for, is_taken_over
from trimtab_agent.config.resources.purge import PURGE, Purge
from trimtab_agent.config.resources.removal import Removal, keep_backup, require_replaceable
from trimtab_agent.config.resources.validation import require_valid
from trimtab_agent.shared.resources import Directory, File, Link
from trimtab_agent.shared.runs import ADOPTED, INTENTIONAL

PathResource = File | Directory | Link


def apply(step: Step, resource: PathResource) -> None:
    try:
        _hold(step, resource)
    except Missing as missing:
        if resource.absent and isinstance(missing, NotADirectory):
            step.settle({ENSURE: ABSENT}, {ENSURE: ABSENT})
            return
        parent = split(resource.path)[0]
        if missing.path and parent in step.run.forecast.made:
            missing.path = parent  # as the catalog spells it, which may be through a link
        if step.run.forecast.may_supply(missing):
            _forecast(step, resource)
        raise
    if step.changes and step.run.setting.noop:
        _forecast(step, resource)


def _hold(step: Step, resource: PathResource) -> None:
    parent, name = split(resource.path)
    wishes = _wishes(step, resource)
    folder = step.run.folder(parent)
    with Node(folder, name) as node:
        purge = Purge(step, resource, node) if isinstance(resource, Directory) and resource.purge else None
        if purge:
            wishes = {**wishes, PURGE: purge.declared}
        step.compare(wishes, _read(node, wishes))
        step.changes += purge.changes() if purge else []
        if not step.changes:
            return
        for change in step.changes:
            if change.label == ADOPTED:  # unless this run made it, as another directory's parent
                change.label = step.run.created.get(resource.path, ADOPTED)
        if step.changes[0].property == ENSURE:
            _check_making(step, resource, node)
        if purge:
            purge.require_room()
        content = _new_content(step, resource, node) if isinstance(resource, File) else None
        if isinstance(resource, File) and content is not None:
            require_valid(step, node, resource.validate, content, resource.mode)
        draft = Draft(parent, drafts.draft_name())
        if not step.begin(wishes, draft, _passing_mode(node, wishes)):
            if purge:
                purge.forecast()
            return
        try:
            _write(step, resource, node, wishes, content, draft.name)
            if purge:
                purge.carry_out()
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            cure = "Unmount it, or take it out of the manifest."
            raise Failed(f"{resource.path} is a mount point, so it cannot be removed or replaced. {cure}") from None
    with Node(folder, name) as node:
        if node.kind == LINK or (node.kind == FILE and content is not None):
            step.history.written = node.status.st_mtime_ns
        step.verify(wishes, _read(node, wishes))


def _wishes(step: Step, resource: PathResource) -> Values:
    if resource.absent:
        return {ENSURE: ABSENT}
    if isinstance(resource, Link):
        return {ENSURE: LINK, "target": resource.target}
    wishes: dict[str, Any] = {ENSURE: resource.type}
    if isinstance(resource, File):
        if resource.content is not None:
            wishes["content"] = digest_of(resource.content.encode())
        elif resource.source is not None:
            wishes["content"] = f"sha256:{resource.source}"
    if resource.mode is not None:
        wishes["mode"] = f"{resource.mode:04o}"
    if resource.owner is not None:
        wishes["owner"] = step.run.id_of(user_id, resource.owner)
    if resource.group is not None:
        wishes["group"] = step.run.id_of(group_id, resource.group)
    return wishes


def _read(node: Node, wishes: Values) -> Values:
    if node.kind != wishes[ENSURE] or node.kind == ABSENT:
        return {ENSURE: node.kind}
    status = node.status
    return {
        ENSURE: node.kind,
        "content": node.digest() if "content" in wishes else None,
        "target": os.fsencode(node.target()).decode(errors="replace") if node.kind == LINK else None,
        "mode": f"{stat.S_IMODE(status.st_mode):04o}",
        "owner": status.st_uid,
        "group": status.st_gid,
        PURGE: wishes.get(PURGE),  # each stray is a change of its own
    }


def _check_making(step: Step, resource: PathResource, node: Node) -> None:
    run, path = step.run, resource.path
    was_managed = f"{node.kind}:{path}" in run.records.earlier_keys
    if was_managed and step.changes[0].label == ADOPTED:
        step.changes[0].label = INTENTIONAL
    if not isinstance(resource, Directory):
        node.folder.require_reached()
    elif resource.absent:
        if resource.recursive and node.kind == DIRECTORY:
            return
    elif node.kind == LINK and node.folder.trusted and not was_managed and _leads_to_directory(node):
        # Replacing /var/run or /lib with an empty directory would wreck the host.
        raise Failed(f"{path} is a link to the directory {node.target()}. Manage that, or remove the link.")
    require_replaceable(run, path, node)


def _leads_to_directory(node: Node) -> bool:
    try:
        target = os.stat(node.name, dir_fd=node.folder.descriptor)
    except OSError:
        return False
    return node.status.st_uid in (0, os.geteuid()) and stat.S_ISDIR(target.st_mode)


def _new_content(step: Step, resource: File, node: Node) -> bytes | None:
    """None if it is not to be written."""
    change = next((each for each in step.changes if each.property in (ENSURE, "content")), None)
    if resource.absent or (step.is_secret and step.run.setting.noop):
        return None
    # Whoever planted a file may hold it open, so chown is not enough.
    if change is None and not is_taken_over(step, resource, node):
        return None
    if resource.content is None and resource.source is not None:
        content = _fetch(step, resource.source)
    else:
        content = (resource.content or "").encode()
    if change and not step.is_secret:
        describe_content(change, node.read(LARGEST_DIFFED + 1) if node.kind == FILE else b"", content)
    return content


def _fetch(step: Step, source: str) -> bytes:
    try:
        content = step.run.setting.fetch(source)
    except Failed as error:
        # A weak secret can be guessed from its hash.
        raise Failed("Its source cannot be fetched." if step.is_secret else error.message) from None
    if digest_of(content) != f"sha256:{source}":
        raise Failed("What was fetched is not the source that the catalog names.")
    return content


def _passing_mode(node: Node, wishes: Values) -> list[tuple[str, Any, Any]]:
    """While its owner changes, a path has only the rights that both modes give."""
    if node.kind != wishes[ENSURE] or "mode" not in wishes:
        return []
    old, new = stat.S_IMODE(node.status.st_mode), int(wishes["mode"], 8)
    return [] if old & new in (old, new) else [("mode", None, f"{old & new:04o}")]


def _write(step: Step, resource: PathResource, node: Node, wishes: Values, content: bytes | None, draft: str) -> None:
    run, path = step.run, resource.path
    if resource.absent:
        Removal(run, path, isinstance(resource, Directory) and resource.recursive).remove(path, node)
        return
    if node.kind != wishes[ENSURE]:
        run.created[path] = step.changes[0].label
    if isinstance(resource, Link):
        keep_backup(run, path, node)
        drafts.put_link(node, draft, resource.target)
        return
    attributes = attributes_for(step, resource, node, wishes, is_rewritten=content is not None)
    if content is not None:
        if not _replaces_own_render(step):
            keep_backup(run, path, node)
        drafts.put_file(node, draft, [content], attributes)
    elif node.kind == wishes[ENSURE]:
        give(node.descriptor, attributes)
    else:
        keep_backup(run, path, node)
        for depth in range(1, len(node.folder.rest) + 1):
            run.created[path.rsplit("/", depth)[0]] = INTENTIONAL
        drafts.make_rest(node.folder, draft, Attributes(0o755))
        drafts.put_directory(node, draft, attributes, inherit_setgid=resource.mode is None)


def _replaces_own_render(step: Step) -> bool:
    """Renders come so often that backups of them would soon push out that of a hand edit."""
    changes = [(each.property, each.label) for each in step.changes]
    return step.run.setting.is_render and changes == [("content", INTENTIONAL)]


def _forecast(step: Step, resource: PathResource) -> None:
    forecast = step.run.forecast
    if resource.absent:
        forecast.removed.add(resource.path)
    elif isinstance(resource, Directory):
        forecast.make_directory(resource.path)
    else:
        (forecast.links if isinstance(resource, Link) else forecast.made).add(resource.path)
