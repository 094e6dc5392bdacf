"""The server's data folder, and the secrets in it."""

import contextlib
import os
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured

from trimtab_agent.system.durable import writing_whole

KEY_FILE = "secret.key"
NEXT_KEY_FILE = "secret.key.new"  # while the key is being changed
SQLITE_FILE = "trimtab.sqlite3"
MOVED_MARK = "moved-to-postgresql"  # beside a SQLite file that is out of date


def data_folder() -> Path:
    return Path(os.environ.get("TRIMTAB_DATA") or "data").absolute()


def write_private(path: Path, text: str, *, replace: bool = True) -> None:
    """Whole or not at all, for its owner alone. Without `replace`, the first of several writers wins."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError), writing_whole(path, replace=replace) as file:
        file.write(text.encode())


def read_key(path: Path) -> str:
    """Empty if there is none."""
    try:
        return path.read_text().strip()
    except FileNotFoundError:
        return ""
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not text"
        raise ImproperlyConfigured(f"Cannot read the secret key in {path}: {cause}.") from None
