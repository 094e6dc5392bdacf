"""What a file or directory keeps of the one found at its path, which another user may have planted."""

import os

from trimtab_agent.config.engine import posix_acl
from trimtab_agent.config.engine.attributes import Attributes, attributes_of, without_privilege
from trimtab_agent.config.engine.node import FILE, Node
from trimtab_agent.config.engine.step import Step, Values
from trimtab_agent.config.resources.acl import vouched_for
from trimtab_agent.shared.resources import Directory, File
from trimtab_agent.shared.runs import INTENTIONAL


def is_taken_over(step: Step, resource: File, node: Node) -> bool:
    """Whether managed content is in a file of a user whom neither this catalog nor the last gave it to."""
    return (
        (resource.content is not None or resource.source is not None)
        and not node.folder.sheltered
        and any(change.property == "owner" and change.label != INTENTIONAL for change in step.changes)
        and node.status.st_uid not in (0, os.geteuid())
    )


def attributes_for(
    step: Step, resource: File | Directory, node: Node, wishes: Values, is_rewritten: bool
) -> Attributes:
    if is_rewritten and isinstance(resource, File):
        # Even root's file proves nothing here: a user can rename a readable one into a secret's place.
        is_exposed_secret = resource.sensitive and not node.folder.sheltered
        if is_exposed_secret or is_taken_over(step, resource, node):
            return _only_declared(step, resource, node, wishes)
    if node.kind == resource.type:
        old = attributes_of(node.descriptor)
        if node.kind == FILE and (wishes.get("owner", old.uid), wishes.get("group", old.gid)) != (old.uid, old.gid):
            old = without_privilege(old)
    else:
        old = Attributes(0o755 if isinstance(resource, Directory) else 0o600 if resource.sensitive else 0o644)
    return Attributes(
        old.mode if resource.mode is None else resource.mode,
        wishes.get("owner", old.uid),
        wishes.get("group", old.gid),
        old.extended if is_rewritten else None,
    )


def _only_declared(step: Step, resource: File, node: Node, wishes: Values) -> Attributes:
    found = posix_acl.read(node.descriptor, posix_acl.ACCESS) if node.kind == FILE else {}
    if resource.mode is not None:
        mode = resource.mode
    elif resource.sensitive:
        mode = 0o600
    else:  # a mask must not become the owning group's rights
        mode = node.status.st_mode & (0o705 | (found.get(posix_acl.GROUP, 7) & 5) << 3)
    table = vouched_for(step.run, resource.path, found, mode)
    new = Attributes(
        posix_acl.mode_of(table) if resource.mode is None else mode,
        wishes.get("owner", os.geteuid()),
        wishes.get("group", os.getegid()),
        [(posix_acl.ACCESS.encode(), posix_acl.encode(table))] if posix_acl.MASK in table else [],
    )
    if node.kind == FILE:
        status = node.status
        differs = {
            "owner": status.st_uid != new.uid,
            "group": status.st_gid != new.gid,
            "mode": status.st_mode & 0o7777 != new.mode,
            "ACL": posix_acl.named(found) != posix_acl.named(table),
        }
        if differs["ACL"]:
            step.run.created[resource.path] = step.changes[0].label
        if f"acl:{resource.path}" in step.run.catalog:  # it sets the entries, and with them the mask
            differs["ACL"], differs["mode"] = False, bool((status.st_mode ^ new.mode) & 0o7707)
        if lost := [name for name in differs if differs[name] and name not in wishes]:
            step.run.warn(
                f"Another user could have planted {resource.path}, so its new version does not keep what the "
                f"manifest leaves out: {', '.join(lost)}."
            )
    return new
