"""The canary's image. It lies among the others, so that a canary also tests the store and the way from it."""

import hashlib
from pathlib import Path
from uuid import uuid4

from apps.hypervisors.images import store
from trimtab_agent.shared.canary import boot_sector
from trimtab_agent.shared.guests import BaseImage, GuestSpec

_BYTES = boot_sector()
IMAGE = BaseImage(hashlib.sha256(_BYTES).hexdigest(), "raw", len(_BYTES))


def spec(guest_id: str) -> GuestSpec:
    return GuestSpec("canary", guest_id, IMAGE, vcpus=1, memory_mb=32, disk_gb=1)


def path() -> Path:
    """Writes it if it is missing or damaged."""
    file = store.folder() / "canary.raw"
    if not (file.exists() and file.read_bytes() == _BYTES):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = file.with_suffix(f".{uuid4().hex}")
        draft.write_bytes(_BYTES)
        draft.replace(file)
    return file
