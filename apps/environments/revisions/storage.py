"""Revisions to and from the database."""

import functools
import hashlib
import json
from collections.abc import Mapping

from apps.environments.models import Blob, Revision
from apps.environments.models.revisions import blob_keys
from trimtab_agent.shared.manifest.reader import Site, read_site


def digest_of(value: str) -> str:
    return hashlib.sha256(value.encode()).hexdigest()


def store(files: Mapping[str, bytes], site: Site) -> Revision:
    digests = {path: hashlib.sha256(content).hexdigest() for path, content in sorted(files.items())}
    key_for = blob_keys()
    keys = {path: key_for(digest) for path, digest in digests.items()}
    known = set(Blob.objects.filter(pk__in=set(keys.values())).values_list("pk", flat=True))
    new = {key: Blob(key=key, content=files[path]) for path, key in keys.items() if key not in known}
    Blob.objects.bulk_create(new.values(), batch_size=50, ignore_conflicts=True)
    Blob.objects.filter(pk__in=[keys[path] for path in site.secret_files]).update(sensitive=True)
    # The manifest's secrets are kept as content too, so that diffs know them in revisions that do not mark them.
    secrets = [
        Blob(key=key_for(digest_of(value)), content=value.encode(), sensitive=True)
        for value in {value for manifest in site.manifests.values() for value in manifest.secret_values}
    ]
    Blob.objects.bulk_create(
        secrets, batch_size=50, update_conflicts=True, update_fields=["sensitive"], unique_fields=["key"]
    )
    # The ID is keyed too: an operator reads all of a revision but its passwords, and could test guesses against it.
    whole = digest_of(json.dumps(digests))
    from_release_1 = Revision.objects.filter(pk=whole).first()
    return from_release_1 or Revision.objects.get_or_create(pk=key_for(whole), defaults={"files": digests})[0]


@functools.lru_cache(maxsize=16)
def site_of(revision_id: str) -> Site:
    """A revision never changes, so this is never out of date."""
    return read_site(Revision.objects.get(pk=revision_id).read(), is_stored=True)
