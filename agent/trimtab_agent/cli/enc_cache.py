"""A node's last good answer. Trouble with the cache is a warning: it must not fail an answer that the server gave."""

import os
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec


class Kept(msgspec.Struct):
    answer: dict[str, Any]
    answered_at: str
    uses: int = 0


class AnswerCache:
    def __init__(self, folder: Path | None, certname: str) -> None:
        self._folder = folder or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "trimtab-enc")
        self._file = self._folder / certname.lower()

    def keep(self, answer: dict[str, Any]) -> Kept | None:
        """Returns what it replaces."""
        before = self._read()
        self._write(Kept(answer, datetime.now(UTC).isoformat(timespec="seconds")))
        return before

    def use(self) -> Kept | None:
        if kept := self._read():
            kept.uses += 1
            self._write(kept)
        return kept

    def forget(self) -> None:
        try:
            self._file.unlink(missing_ok=True)
        except OSError as error:
            self._warn("remove", error)

    def _read(self) -> Kept | None:
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=Kept)
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            self._warn("read", error)
            return None

    def _write(self, kept: Kept) -> None:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._folder, prefix=".", delete=False) as draft:
                draft.write(msgspec.json.encode(kept))
            Path(draft.name).replace(self._file)
        except OSError as error:
            self._warn("write", error)

    def _warn(self, verb: str, error: Exception) -> None:
        reason = getattr(error, "strerror", "it is damaged")
        print(f"trimtab-agent: Cannot {verb} {self._file}, which is for outages: {reason}.", file=sys.stderr)
