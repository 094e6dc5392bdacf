"""Which files a revision may have, and how a resource names one."""

import re
from collections.abc import Collection

from trimtab_agent.shared.manifest.form import normal_path
from trimtab_agent.shared.manifest.problems import MANIFEST, Problems, is_manifest
from trimtab_agent.shared.text import is_one_line

LONGEST_NAME = 1024
_PLUGIN = re.compile(r"plugins/[A-Za-z][A-Za-z0-9_-]{0,63}\.py")


def check_layout(paths: Collection[str], problems: Problems) -> set[str]:
    """Returns the paths that are in order."""
    if MANIFEST not in paths:
        problems.add(1, f"the revision has no {MANIFEST}; add one")
    faults = {path: _fault(path, paths) for path in paths}
    for path, fault in faults.items():
        if fault:
            problems.add(1, fault, path)
    return {path for path, fault in faults.items() if not fault}


def _fault(path: str, paths: Collection[str]) -> str:
    if path == MANIFEST or _PLUGIN.fullmatch(path):
        return ""
    if path.startswith("plugins/"):
        return "a plugin must be plugins/NAME.py, with a letter and then up to 63 letters, digits, _ or -; rename it"
    if not path.startswith("files/") and not is_manifest(path):
        return f"a revision holds only {MANIFEST}, what that includes, files/ and plugins/; move or remove this"
    if not is_one_line(path) or len(path.encode()) > LONGEST_NAME or file_named(path) != f"files/{path}":
        return f'this must be a clean path of up to {LONGEST_NAME} bytes, with no ".." or control character; rename it'
    if any(path[: slash.start()] in paths for slash in re.finditer("/", path)):
        return "a folder on this path is also a file; rename one"
    return ""


def file_named(source: str) -> str | None:
    """The path in the revision for a `source` or `template`, or None if it is not under files/."""
    path = normal_path(source)
    return None if not path or path.startswith("/") or ".." in path.split("/") else f"files/{path}"
