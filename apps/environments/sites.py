"""Revisions to and from the database."""

import functools
import hashlib
import json
from collections.abc import Iterable, Mapping

from apps.environments.models import Blob, Revision
from trimtab_agent.shared.manifest.reading import Site, read_site


def store(files: Mapping[str, bytes], secret_paths: Iterable[str]) -> Revision:
    digests = {path: hashlib.sha256(content).hexdigest() for path, content in sorted(files.items())}
    known = set(Blob.objects.filter(pk__in=set(digests.values())).values_list("pk", flat=True))
    new = {digest: Blob(sha256=digest, content=files[path]) for path, digest in digests.items() if digest not in known}
    Blob.objects.bulk_create(new.values(), batch_size=50, ignore_conflicts=True)
    Blob.objects.filter(pk__in=[digests[path] for path in secret_paths if path in digests]).update(sensitive=True)
    key = hashlib.sha256(json.dumps(digests).encode()).hexdigest()
    return Revision.objects.get_or_create(pk=key, defaults={"files": digests})[0]


@functools.lru_cache(maxsize=16)
def site_of(revision_id: str) -> Site:
    """A revision never changes, so this is never out of date."""
    return read_site(Revision.objects.get(pk=revision_id).read())
