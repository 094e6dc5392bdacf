"""The server's data folder, and the secrets in it."""

import os
import secrets
import tempfile
from pathlib import Path

SQLITE_FILE = "trimtab.sqlite3"
MOVED_MARK = "moved-to-postgresql"  # beside a SQLite file that is out of date


def data_folder() -> Path:
    return Path(os.environ.get("TRIMTAB_DATA") or "data").absolute()


def write_private(path: Path, text: str, *, replace: bool = True) -> None:
    """Whole or not at all, for its owner alone. Without `replace`, the first of several writers wins."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "w") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        if replace:
            draft.replace(path)
        else:
            path.hardlink_to(draft)
    except FileExistsError:
        pass
    finally:
        draft.unlink(missing_ok=True)


def secret_key(folder: Path) -> str:
    path = folder / "secret.key"
    if not path.exists():
        write_private(path, secrets.token_urlsafe(50) + "\n", replace=False)
    return path.read_text().strip()
