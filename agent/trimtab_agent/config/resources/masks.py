"""With an ACL, a mode's group bits are the ACL's mask. Here the two resources agree on them."""

from trimtab_agent.config.engine.run import Run
from trimtab_agent.shared.resources import Acl, Owned


def rights_of(text: str) -> int:
    return 4 * ("r" in text) + 2 * ("w" in text) + ("x" in text)


def effective_mode(run: Run, path: str, mode: int) -> int:
    acl = run.catalog.get(f"acl:{path}")
    if isinstance(acl, Acl) and not acl.absent:
        for entry in acl.entries:
            if entry.startswith("mask:"):
                return mode & ~0o070 | rights_of(entry.rpartition(":")[2]) << 3
    return mode


def managed_mode(run: Run, path: str) -> int | None:
    for kind in ("file", "directory"):
        resource = run.catalog.get(f"{kind}:{path}")
        if isinstance(resource, Owned) and not resource.absent:
            return resource.mode
    return None
