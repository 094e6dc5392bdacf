"""What differs between two revisions, with nothing that is sensitive."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass, replace

from apps.environments.models import Blob, Revision
from apps.environments.models.revisions import blob_keys
from apps.environments.revisions.storage import digest_of, site_of
from apps.environments.secrets import erasures
from apps.environments.secrets.secret_paths import key_of
from trimtab_agent.shared.manifest.problems import MANIFEST, is_manifest
from trimtab_agent.shared.manifest.redaction import ManifestText
from trimtab_agent.shared.manifest.site import Declaration
from trimtab_agent.shared.resources import File

LARGEST_COMPARED = 256 * 1024
MOST_LINES = 1000
MOST_COMPARED = 100
MOST_NAMED = 50


@dataclass(frozen=True)
class FileDiff:
    path: str
    change: str  # added, removed or changed
    diff: str = ""
    note: str = ""  # why there is no diff, or not all of it


def between(old: Revision | None, new: Revision) -> list[FileDiff]:
    # By content: a secret's file may have been renamed, or have outlived the resource that used it.
    secret = set(Blob.objects.filter(sensitive=True).values_list("pk", flat=True))
    marked = {revision: marked_later(revision) for revision in (old, new) if revision}
    key_for = blob_keys()
    secret.update(key_for(digest) for revision, declared in marked.items() for digest in _files_of(revision, declared))

    def is_secret(digest: str) -> bool:
        return key_for(digest) in secret

    keys = {each.resource.key for declared in marked.values() for each in declared}
    before = old.files if old else {}
    paths = [path for path in {**before, **new.files} if before.get(path) != new.files.get(path)]
    diffs = []
    for number, path in enumerate(sorted(paths, key=lambda path: (path != MANIFEST, not is_manifest(path), path))):
        change = "added" if path not in before else "removed" if path not in new.files else "changed"
        if any(is_secret(files[path]) for files in (before, new.files) if path in files):
            diffs.append(FileDiff(path, change, note="It is sensitive."))
        elif number >= MOST_COMPARED:
            diffs.append(FileDiff(path, change, note="Too many files have changed to show them all."))
        elif is_manifest(path):
            diffs.append(_compare_manifests(path, old, new, change, is_secret, keys))
        else:
            diffs.append(_compare(path, change, _text(old, path), _text(new, path)))
    return diffs


def marked_later(revision: Revision) -> list[Declaration]:
    keys = erasures.marked_since(revision)
    declarations = site_of(revision.pk).declarations if keys else ()
    return [each for each in declarations if key_of(each.resource.type, each.resource.path) in keys]


def marked_elsewhere(revision: Revision) -> set[str]:
    """The keys of its resources that a later rollout has marked, or whose content any revision has used as a secret."""
    key_for = blob_keys()
    secret = set(Blob.objects.filter(sensitive=True).values_list("pk", flat=True)) - {key_for(digest_of(""))}
    keys = {each.resource.key for each in marked_later(revision)}
    for each in site_of(revision.pk).declarations:
        if isinstance(file := each.resource, File) and not file.sensitive:
            digests = [*_files_of(revision, [each]), digest_of(file.content or "")]
            if not secret.isdisjoint(map(key_for, digests)):
                keys.add(file.key)
    return keys


def _files_of(revision: Revision, declarations: list[Declaration]) -> list[str]:
    """Their digests."""
    sources = [each.resource.source for each in declarations if isinstance(each.resource, File)]
    return [*filter(None, sources), *(revision.files[each.template] for each in declarations if each.template)]


def _compare_manifests(
    path: str, old: Revision | None, new: Revision, change: str, is_secret: Callable[[str], bool], marked: set[str]
) -> FileDiff:
    """What either side hides is hidden on both."""
    sites = [site_of(revision.pk) for revision in (old, new) if revision]
    before, after = sites[0].manifests.get(path) if old else None, sites[-1].manifests.get(path)
    keys = marked | {each.resource.key for site in sites for each in site.declarations if each.resource.sensitive}

    def shown(manifest: ManifestText | None) -> str | None:
        text = manifest.redacted(keys, lambda value: is_secret(digest_of(value))) if manifest else ""
        return text if len(text) <= LARGEST_COMPARED else None

    diff = _compare(path, change, shown(before), shown(after))
    if not (names := _changed_variables(before, after) if before and after else []):
        return diff
    listed = ", ".join(names[:MOST_NAMED]) + (" and more" if len(names) > MOST_NAMED else "")
    return replace(diff, note=f"{diff.note} Variables with a new value: {listed}.".lstrip())


def _changed_variables(before: ManifestText, after: ManifestText) -> list[str]:
    old, new = before.variable_values, after.variable_values
    return sorted(name for name in old.keys() & new.keys() if old[name] != new[name])


def _text(revision: Revision | None, path: str) -> str | None:
    """None for one that is too large, or not text."""
    if revision is None or path not in revision.files:
        return ""
    content = Blob.read(revision.files[path])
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
