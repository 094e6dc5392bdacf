"""The server's data folder, and the secrets in it."""

import os
import tempfile
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured

KEY_FILE = "secret.key"
NEXT_KEY_FILE = "secret.key.new"  # while the key is being changed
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
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)  # or a power cut could lose the name of a key that the database depends on
        finally:
            os.close(folder)
    except FileExistsError:
        pass
    finally:
        draft.unlink(missing_ok=True)


def read_key(path: Path) -> str:
    """Empty if there is none."""
    try:
        return path.read_text().strip()
    except FileNotFoundError:
        return ""
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not text"
        raise ImproperlyConfigured(f"Cannot read the secret key in {path}: {cause}.") from None
