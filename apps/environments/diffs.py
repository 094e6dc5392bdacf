"""What differs between two revisions, with nothing that is sensitive."""

import difflib
from dataclasses import dataclass

from apps.environments.models import Blob, Revision
from apps.environments.sites import site_of

MANIFEST = "site.yaml"
LARGEST_COMPARED = 256 * 1024
MOST_LINES = 1000
MOST_COMPARED = 100


@dataclass(frozen=True)
class FileDiff:
    path: str
    change: str  # added, removed or changed
    diff: str = ""
    note: str = ""  # why there is no diff, or not all of it


def between(old: Revision | None, new: Revision) -> list[FileDiff]:
    # By content: a secret's file may have been renamed, or have outlived the resource that used it.
    secret = set(Blob.objects.filter(sensitive=True).values_list("pk", flat=True))
    before = old.files if old else {}
    paths = [path for path in {**before, **new.files} if before.get(path) != new.files.get(path)]
    diffs = []
    for number, path in enumerate(sorted(paths, key=lambda path: (path != MANIFEST, path))):
        change = "added" if path not in before else "removed" if path not in new.files else "changed"
        if secret & {before.get(path), new.files.get(path)}:
            diffs.append(FileDiff(path, change, note="It is sensitive."))
        elif number >= MOST_COMPARED:
            diffs.append(FileDiff(path, change, note="Too many files have changed to show them all."))
        else:
            diffs.append(_compare(path, change, _text(old, path), _text(new, path)))
    return diffs


def _text(revision: Revision | None, path: str) -> str | None:
    """None for one that is too large, or not text."""
    if revision is None or path not in revision.files:
        return ""
    if path == MANIFEST:
        text = site_of(revision.pk).redacted_manifest
        return text if len(text) <= LARGEST_COMPARED else None
    content = bytes(Blob.objects.get(pk=revision.files[path]).content)
    try:
        return content.decode() if len(content) <= LARGEST_COMPARED and b"\0" not in content else None
    except UnicodeDecodeError:
        return None


def _compare(path: str, change: str, before: str | None, after: str | None) -> FileDiff:
    if before is None or after is None:
        return FileDiff(path, change, note="It is not text, or too large to compare.")
    lines = list(difflib.unified_diff(before.splitlines(), after.splitlines(), lineterm=""))[2:]
    if not lines:
        return FileDiff(
            path, change, note="Only sensitive values or line ends differ." if change == "changed" else "It is empty."
        )
    return FileDiff(
        path, change, "\n".join(lines[:MOST_LINES]), "The rest is left out." if len(lines) > MOST_LINES else ""
    )
