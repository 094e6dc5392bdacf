"""In noop: what the pending resources so far would have done, so that later ones do not fail for the lack of it."""

from dataclasses import dataclass, field

from trimtab_agent.config.engine.setting import Missing, Unprepared


@dataclass
class Forecast:
    made: set[str] = field(default_factory=set)
    links: set[str] = field(default_factory=set)
    removed: set[str] = field(default_factory=set)
    accounts: set[str] = field(default_factory=set)  # as `Missing` names them
    anything: bool = False  # there is no telling what a command, a plugin, a package or a service would make

    def make_directory(self, path: str) -> None:
        while path:
            self.made.add(path)
            path = path.rpartition("/")[0]

    def may_supply(self, missing: Missing) -> bool:
        if self.anything or isinstance(missing, Unprepared) or missing.account in self.accounts:
            return True
        return missing.path in self.made or f"{missing.path}/".startswith(self._below_links())

    def _below_links(self) -> tuple[str, ...]:
        return tuple(f"{link}/" for link in self.links)
