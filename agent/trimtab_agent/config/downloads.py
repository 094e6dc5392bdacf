"""The host's copies of a revision's plugins and sources. Each is checked against its hash whenever it is read."""

import hashlib
import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from trimtab_agent.config.client import Client, is_refusal
from trimtab_agent.config.engine.setting import Failed
from trimtab_agent.runtime.errors import Unreachable
from trimtab_agent.shared.resources import File, Resource
from trimtab_agent.shared.text import quoted

_DIGEST = re.compile("[0-9a-f]{64}")
_PLUGIN_FILE = re.compile(r"\w[\w.-]*\.py")


def sync_plugins(folder: Path, wanted: Mapping[str, str], client: Client) -> dict[str, bytes]:
    """Returns their code, by file name."""
    keep_only(folder, wanted)
    for name, digest in wanted.items():
        if not _PLUGIN_FILE.fullmatch(name):
            raise Failed(f"{quoted(name)} cannot be the name of a plugin.")
        if _verified(folder / name, digest) is None:
            _download(client, digest, folder / name, f"plugins/{name}")
    return read_plugins(folder, wanted)


def read_plugins(folder: Path, wanted: Mapping[str, str]) -> dict[str, bytes]:
    plugins = {}
    for name, digest in wanted.items():
        if (code := _verified(folder / name, digest)) is None:
            raise Failed(f"This host's copy of plugins/{name} is lost or damaged.")
        plugins[name] = code
    return plugins


def sources_of(resources: Iterable[Resource]) -> set[str]:
    return {each.source for each in resources if isinstance(each, File) and each.source}


def keep_only(folder: Path, names: Collection[str]) -> None:
    for path in folder.iterdir():
        if path.name not in names:
            path.unlink()


class Sources:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._problems: dict[str, str] = {}
        self.outage = ""

    def download_missing(self, digests: Iterable[str], client: Client) -> None:
        for digest in sorted(digests):
            if self.outage or _verified(self._folder / digest, digest) is not None:
                continue
            try:
                _download(client, digest, self._folder / digest, "Its source")
            except Failed as error:
                self._problems[digest] = str(error)
            except Unreachable as error:
                self.outage = str(error)

    def read(self, digest: str) -> bytes:
        if (content := _verified(self._folder / digest, digest)) is None:
            away = f"This host has no sound copy of its source, and {self.outage or 'the server is away'}."
            raise Failed(self._problems.get(digest, away))
        return content


def _verified(path: Path, digest: str) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    return content if hashlib.sha256(content).hexdigest() == digest else None


def _download(client: Client, digest: str, path: Path, what: str) -> None:
    if not _DIGEST.fullmatch(digest):
        raise Failed(f"{what} is not named by a SHA-256.")
    try:
        content = client.download(digest)
    except Unreachable as error:
        if is_refusal(error):
            raise Failed(f"{what} cannot be had from the server: {error}") from None
        raise
    if hashlib.sha256(content).hexdigest() != digest:
        raise Failed(f"{what} arrived with the wrong hash.")
    try:
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
    except OSError as error:
        raise Failed(f"{what} cannot be stored in {path.parent}: {error.strerror}.") from None
