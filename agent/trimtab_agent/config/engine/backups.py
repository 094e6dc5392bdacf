"""Copies of the files that runs overwrote or removed. Each is one line of JSON, then the content."""

import contextlib
import hashlib
import itertools
import os
import re
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import msgspec

from trimtab_agent.config.engine.attributes import Attributes, attributes_of
from trimtab_agent.config.engine.drafts import draft_name, put_file, put_link
from trimtab_agent.config.engine.node import ABSENT, FILE, LINK, Node
from trimtab_agent.config.engine.private import DRAFT, write_private
from trimtab_agent.config.engine.setting import Failed
from trimtab_agent.config.engine.walk import split, walk

KEPT_SECONDS = 30 * 86400
MOST_PER_PATH = 10
MOST_BACKUPS = 2000
MOST_IN_BULK = 10_000  # for each of the other pools
MOST_BYTES = 512 * 2**20  # for each pool
LARGEST_FILE = 64 * 2**20


class Pool(StrEnum):
    """Each counts apart, or one large tree would push out every other backup. The value ends a backup's name."""

    USUAL = ""
    PURGED = "-purged"
    TREES = "-tree"  # from recursive removals


_NAME = re.compile(rf"(\d{{19,20}})-([0-9a-f]{{8}})({'|'.join(Pool)})")


@dataclass(frozen=True)
class Backup:
    id: str
    path: str
    kept_at: float  # seconds since 1970
    size: int


class _Header(msgspec.Struct):
    path: bytes
    attributes: Attributes
    is_link: bool = False  # then the content is its target


def keep(
    folder: Path,
    path: str,
    chunks: Iterable[bytes],
    attributes: Attributes,
    is_link: bool = False,
    pool: Pool = Pool.USUAL,
) -> None:
    header = msgspec.json.encode(_Header(os.fsencode(path), attributes, is_link))
    name = f"{time.time_ns():019}-{_hash_of(path)}{pool}"
    try:
        write_private(folder / name, itertools.chain([header, b"\n"], chunks))
    except OSError as error:
        raise Failed(f"Not changed, as no backup can be kept in {folder}: {error.strerror}.") from None


def keep_node(folder: Path, path: str, node: Node, pool: Pool = Pool.USUAL) -> bool:
    """False if the file is too large to keep."""
    if node.status.st_size > LARGEST_FILE:
        return False
    if node.kind == LINK:
        keep(folder, path, [os.fsencode(node.target())], Attributes(0o600), is_link=True, pool=pool)
    else:
        keep(folder, path, node.chunks(LARGEST_FILE), attributes_of(node.descriptor), pool=pool)
    return True


def stored_size(path: str, node: Node) -> int:
    """Of a file's or link's backup."""
    attributes = Attributes(0o600) if node.kind == LINK else attributes_of(node.descriptor)
    return len(msgspec.json.encode(_Header(os.fsencode(path), attributes))) + 1 + node.status.st_size


def list_backups(folder: Path, path: str | None = None) -> list[Backup]:
    """The newest first."""
    backups = []
    for name, kept_at, path_hash, _ in _stored(folder):
        if path is not None and path_hash != _hash_of(path):
            continue
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError), (folder / name).open("rb") as file:
            original = os.fsdecode(msgspec.json.decode(file.readline(), type=_Header).path)
            if path is None or original == os.fspath(path):
                backups.append(Backup(name, original, kept_at, os.fstat(file.fileno()).st_size - file.tell()))
    return backups


def restore(folder: Path, path: str, which: str | None = None) -> Backup:
    """Puts back the backup whose id is `which`, or the newest, after keeping what it replaces. Raises Failed."""
    path = os.fspath(path)
    try:
        backup = next((each for each in list_backups(folder, path) if which in (None, each.id)), None)
        if backup is None:
            raise Failed(f"There is no backup {which} of {path}." if which else f"There is no backup of {path}.")
        parent, name = split(path)
        with (folder / backup.id).open("rb") as file, walk(parent) as reached, Node(reached, name) as node:
            reached.require_reached()
            header = msgspec.json.decode(file.readline(), type=_Header)
            if node.kind not in (ABSENT, FILE, LINK):
                raise Failed(f"{path} is now a {node.kind}. Move it away first.")
            if node.kind == FILE and not keep_node(folder, path, node):
                raise Failed(f"{path} is too large to keep a backup of. Move it away first.")
            if header.is_link:
                put_link(node, draft_name(), os.fsdecode(file.read()))
            else:
                put_file(node, draft_name(), [file.read()], header.attributes)
    except OSError as error:
        raise Failed(f"Cannot restore {path}: {error.strerror}.") from None
    return backup


def discard(folder: Path, path: str) -> None:
    for backup in list_backups(folder, path):
        (folder / backup.id).unlink()


def prune(folder: Path) -> None:
    per_path: Counter[str] = Counter()
    counts: Counter[Pool] = Counter()
    sizes: Counter[Pool] = Counter()
    for name, kept_at, path_hash, pool in _stored(folder):
        per_path[path_hash] += 1
        if per_path[path_hash] <= MOST_PER_PATH and time.time() - kept_at <= KEPT_SECONDS:
            counts[pool] += 1
            sizes[pool] += (folder / name).stat().st_size
            if counts[pool] <= (MOST_BACKUPS if pool == Pool.USUAL else MOST_IN_BULK) and sizes[pool] <= MOST_BYTES:
                continue
        (folder / name).unlink()
    (folder / DRAFT).unlink(missing_ok=True)


def _hash_of(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:8]


def _stored(folder: Path) -> list[tuple[str, float, str, Pool]]:
    try:
        names = sorted(os.listdir(folder), reverse=True)
    except FileNotFoundError:
        return []
    matches = filter(None, map(_NAME.fullmatch, names))
    return [(parts[0], int(parts[1]) / 1e9, parts[2], Pool(parts[3])) for parts in matches]
