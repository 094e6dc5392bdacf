"""Reads and writes an authorized_keys file, as the user that its path calls for."""

import os
import pwd
from collections.abc import Callable
from typing import TypeVar

import msgspec

from trimtab_agent.config.engine import drafts
from trimtab_agent.config.engine.accounts import find_user
from trimtab_agent.config.engine.as_user import as_user
from trimtab_agent.config.engine.attributes import Attributes, attributes_of
from trimtab_agent.config.engine.node import ABSENT, FILE, Node
from trimtab_agent.config.engine.setting import Failed, Missing
from trimtab_agent.config.engine.walk import Folder, split, walk

LARGEST = 4 * 2**20
T = TypeVar("T")


class Stored(msgspec.Struct, frozen=True):
    content: bytes = b""
    attributes: Attributes | None = None  # None if there is no file


class KeyFile:
    def __init__(self, path: str, users: set[str]) -> None:
        self.path = path
        self.parent, self._name = split(path)
        self.writer: pwd.struct_passwd | None = None  # None for root
        with walk(self.parent, strict=True, only_trusted=True) as folder:
            self.lacks_parent = folder.trusted and bool(folder.rest)
            if folder.trusted:
                return
        self._open_folder = folder.path
        if len(users) > 1:
            raise Failed(f"Not only root can change {folder.path}, so the file cannot hold keys of several users.")
        try:
            self.writer = find_user(next(iter(users)))
        except Missing as missing:
            why = f"{missing} Not only root can change {folder.path}, so the user must exist."
            raise Missing(why, account=missing.account) from None
        if self.writer.pw_uid == 0:
            raise Failed(f"Not only root can change {folder.path}, so root's keys cannot be kept below it.")

    def read(self) -> Stored:
        def work() -> Stored:
            with self._walk() as folder, Node(folder, self._name) as node:
                return self._stored(node)

        return self._as_writer(work, Stored)

    def write(self, old: Stored, content: bytes, draft: str, keep_attributes: bool) -> None:
        if len(content) > LARGEST:
            raise Failed(f"{self.path} would be larger than {LARGEST // 2**20} MiB.")
        for_file, for_directory = (
            (Attributes(0o600), Attributes(0o700))
            if self.writer
            else (Attributes(0o644, 0, 0), Attributes(0o755, 0, 0))
        )

        def work() -> bool:
            with self._walk() as folder:
                drafts.make_rest(folder, draft, for_directory)
                with Node(folder, self._name) as node:
                    if self._stored(node).content != old.content:
                        raise Failed(f"{self.path} was changed by another program meanwhile.")
                    attributes = old.attributes if keep_attributes and old.attributes else for_file
                    drafts.put_file(node, draft, [content], attributes)
                with Node(folder, self._name) as node:
                    return self._stored(node).content == content

        if not self._as_writer(work, bool):
            raise Failed(f"{self.path} was changed by another program meanwhile.")

    def is_readable_by(self, name: str) -> bool:
        """sshd opens the file as the user who logs in."""
        if self.writer or os.geteuid() != 0 or self._is_open_to_all():
            return True
        try:
            user = find_user(name)
        except Missing:
            return False
        return as_user(user, lambda: os.access(self.path, os.R_OK), bool, os.getgrouplist(user.pw_name, user.pw_gid))

    def _is_open_to_all(self) -> bool:
        path, needed = os.path.realpath(self.path), 0o044
        while path:
            if os.stat(path).st_mode & needed != needed:
                return False
            path, needed = path.rpartition("/")[0], 0o011
        return True

    def _as_writer(self, work: Callable[[], T], kind: type[T]) -> T:
        if (writer := self.writer) is None:
            return work()

        def explained() -> T:
            try:
                return work()
            except PermissionError as error:
                raise Failed(
                    f"As {writer.pw_name}: {error.strerror}. Not only root can change {self._open_folder}, so the file "
                    f"is read and written as that user. Give {writer.pw_name} the file and its directory, or choose a "
                    "target where only root can write to every directory above it."
                ) from None

        return as_user(writer, explained, kind)

    def _walk(self) -> Folder:
        folder = walk(self.parent, strict=True, only_trusted=self.writer is None)
        if self.writer is None and not folder.trusted:
            os.close(folder.descriptor)
            raise Failed(f"{folder.path} has just become open to others than root.")
        return folder

    def _stored(self, node: Node) -> Stored:
        if node.kind == ABSENT:
            return Stored()
        if node.kind != FILE:
            raise Failed(f"{self.path} is a {node.kind}, not a regular file.")
        if node.status.st_nlink != 1:
            raise Failed(f"{self.path} has other hard links.")
        content = node.read(LARGEST + 1)
        if len(content) > LARGEST:
            raise Failed(f"{self.path} is larger than {LARGEST // 2**20} MiB.")
        return Stored(content, attributes_of(node.descriptor))
