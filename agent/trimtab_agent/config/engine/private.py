"""Files in the agent's own folders, which nobody else can reach."""

import os
from collections.abc import Iterable
from pathlib import Path

from trimtab_agent.system.durable import writing_whole

DRAFT = ".draft"


def write_private(path: Path, chunks: Iterable[bytes]) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with writing_whole(path, DRAFT) as file:
        os.fchmod(file.fileno(), 0o600)
        file.writelines(chunks)
