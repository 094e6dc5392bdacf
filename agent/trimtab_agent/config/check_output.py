"""Keeps the catalog's secrets out of checks' output. Runs are other processes, so this follows the cached catalog."""

import contextlib

from trimtab_agent.config import memory
from trimtab_agent.config.folder import ConfigData
from trimtab_agent.shared.definitions import CheckDefinition
from trimtab_agent.shared.masking import Mask, outcome_only
from trimtab_agent.shared.resources import CatalogService


class CheckOutputMask:
    def __init__(self, folder: ConfigData) -> None:
        self._folder = folder
        self._version = (0, 0)
        self._mask = Mask()
        self._sensitive: set[str] = set()

    def __call__(self, check: CheckDefinition, output: str) -> str:
        with contextlib.suppress(OSError):  # between two catalogs, the last one holds
            self._follow_catalog()
        return self._mask(outcome_only(check.type, output) if check.service_id in self._sensitive else output)

    def _follow_catalog(self) -> None:
        status = (self._folder.path / memory.CATALOG).stat()
        if (version := (status.st_ino, status.st_mtime_ns)) == self._version:
            return
        self._version = version
        if catalog := self._folder.recall(memory.CATALOG, memory.Catalog):
            self._mask = Mask(catalog.secrets)
            services = (each for each in catalog.resources if isinstance(each, CatalogService))
            self._sensitive = {each.path for each in services if each.sensitive}
