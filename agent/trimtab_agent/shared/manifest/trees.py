"""Turns a directory's `source` into a resource for each file and folder, so that each is managed like any other."""

from collections.abc import Mapping

from trimtab_agent.shared.manifest.limits import LONGEST_PATH
from trimtab_agent.shared.manifest.problems import Problem
from trimtab_agent.shared.resources import Directory, File
from trimtab_agent.shared.text import quoted


def members(top: Directory, digests: Mapping[str, str], file_mode: int | None, line: int) -> list[File | Directory]:
    """`digests` is by path within the tree. A folder comes before what it holds. Raises Problem."""
    if file_mode is None and top.mode is not None and not top.sensitive:
        file_mode = top.mode & 0o666
    found: dict[str, File | Directory] = {}
    for name, digest in digests.items():
        parts = name.split("/")
        if len(f"{top.path}/{name}".encode()) > LONGEST_PATH or any(len(part.encode()) > 255 for part in parts):
            raise Problem(line, f"source holds {quoted(name)}, whose path on a host would be too long; shorten it")
        parent = top.path
        for part in parts[:-1]:
            path = f"{parent}/{part}"
            if path not in found:
                found[path] = Directory(
                    path=path,
                    origin=top.origin,
                    requires=(f"directory:{parent}",),
                    mode=top.mode,
                    owner=top.owner,
                    group=top.group,
                    purge=top.purge,
                    purged_with=top.path if top.purge else "",
                )
            parent = path
        found[f"{top.path}/{name}"] = File(
            path=f"{top.path}/{name}",
            origin=top.origin,
            requires=(f"directory:{parent}",),
            sensitive=top.sensitive,
            mode=file_mode,
            owner=top.owner,
            group=top.group,
            source=digest,
        )
    return list(found.values())
