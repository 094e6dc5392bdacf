"""Revisions to and from the database."""

import functools
import hashlib
import json
from collections.abc import Mapping

from apps.environments.models import Blob, Revision
from trimtab_agent.shared.manifest.reading import Site, read_site


def digest_of(value: str) -> str:
    return hashlib.sha256(value.encode()).hexdigest()


def store(files: Mapping[str, bytes], site: Site) -> Revision:
    digests = {path: hashlib.sha256(content).hexdigest() for path, content in sorted(files.items())}
    known = set(Blob.objects.filter(pk__in=set(digests.values())).values_list("pk", flat=True))
    new = {digest: Blob(sha256=digest, content=files[path]) for path, digest in digests.items() if digest not in known}
    Blob.objects.bulk_create(new.values(), batch_size=50, ignore_conflicts=True)
    Blob.objects.filter(pk__in=[digests[path] for path in site.secret_files]).update(sensitive=True)
    # The manifest's secrets are kept as content too, so that diffs know them in revisions that do not mark them.
    secrets = [
        Blob(pk=digest_of(value), content=value.encode(), sensitive=True) for value in site.manifest.secret_values
    ]
    Blob.objects.bulk_create(
        secrets, batch_size=50, update_conflicts=True, update_fields=["sensitive"], unique_fields=["sha256"]
    )
    key = hashlib.sha256(json.dumps(digests).encode()).hexdigest()
    return Revision.objects.get_or_create(pk=key, defaults={"files": digests})[0]


@functools.lru_cache(maxsize=16)
def site_of(revision_id: str) -> Site:
    """A revision never changes, so this is never out of date."""
    return read_site(Revision.objects.get(pk=revision_id).read(), is_stored=True)
