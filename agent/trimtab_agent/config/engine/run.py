"""What the resources of one run share."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

from trimtab_agent.config.engine.forecast import Forecast
from trimtab_agent.config.engine.records import Records
from trimtab_agent.config.engine.restarts import calls_for_restart, restart_key
from trimtab_agent.config.engine.setting import Outcome, Setting
from trimtab_agent.config.engine.walk import Folder, walk
from trimtab_agent.shared.resources import Resource, Service
from trimtab_agent.shared.text import clip_output

MOST_WARNINGS = 50


class Run:
    def __init__(self, resources: Sequence[Resource], setting: Setting, other_keys: Collection[str]) -> None:
        self.setting = setting
        self.catalog = {resource.key: resource for resource in resources}
        self.remembered = {*self.catalog, *other_keys}  # the records of all else are dropped
        self.records = Records(setting.records, self.remembered)
        self.all_records = [self.records, *([Records(setting.other_records, ())] if setting.other_records else [])]
        self.outcome = Outcome()
        self.forecast = Forecast()
        self.changed: set[str] = set()  # in noop, those that would be
        self.broken: set[str] = set()  # failed or skipped
        self.created: dict[str, str] = {}  # the label of its making, by path
        self.edited: dict[str, str] = {}  # the digest that the last edit by lines left, by path, once it has a backup
        self.purged = 0, 0  # the files and bytes that purges have added to the backups
        self.removed_in_trees = 0, 0  # and those that recursive removals have
        self.listeners: dict[str, list[str]] = defaultdict(list)
        for resource in resources:
            if not resource.absent:
                for key in resource.triggers:
                    self.listeners[key].append(resource.key)
                    if isinstance(resource, Service) and key in self.catalog and calls_for_restart(self.catalog[key]):
                        self.listeners[key].append(restart_key(resource))
                        self.remembered.add(restart_key(resource))
        self.prepared: dict[str, Any] = {}  # what a provider's `prepare` found before the first resource
        self._folder: tuple[str, Folder] | None = None
        self._ids: dict[tuple[Callable[[str], int], str], int] = {}

    def warn(self, text: str) -> None:
        text = clip_output(text)
        if len(self.outcome.warnings) < MOST_WARNINGS and text not in self.outcome.warnings:
            self.outcome.warnings.append(text)

    def unsettled(self) -> set[str]:
        return self.broken | (self.changed if self.setting.noop else set())

    def folder(self, path: str) -> Folder:
        """Open until another is asked for. Neighbours in a catalog mostly share their directory."""
        if self._folder is None or self._folder[0] != path:
            self._close_folder()
            self._folder = path, walk(path)
        return self._folder[1]

    def id_of(self, look_up: Callable[[str], int], name: str) -> int:
        if (look_up, name) not in self._ids:
            self._ids[look_up, name] = look_up(name)
        return self._ids[look_up, name]

    def drop_caches(self) -> None:
        self._close_folder()
        self._ids.clear()

    def _close_folder(self) -> None:
        if self._folder:
            os.close(self._folder[1].descriptor)
            self._folder = None
