"""Decides what one object is to be, from the file's entry, the caller's variables and what is stored."""

from collections.abc import Mapping
from typing import Any

from apps.core.rest.sections import Section, Values
from apps.core.snapshots import differ
from apps.settings_file.reading import Entry, Reference, is_removable
from trimtab_agent.shared.credentials import bare_secret


class Wanted:
    """What the file leaves out stays as it is. With `prune`, it is removed or goes back to its default."""

    def __init__(
        self, section: Section, entry: Entry, stored: Values | None, variables: Mapping[str, str], prune: bool
    ) -> None:
        self._variables, self._prune = variables, prune
        self.left_out: list[str] = []  # keys that stay, and that pruning would change
        self.unset: list[Reference] = []  # the stored value stays for these
        self.missing: list[Reference] = []  # and these have none
        present, values = stored or section.defaults, {}
        for key, was in present.items():
            stated = entry.values.get(key)
            if key not in entry.values:
                is_fixed = key in section.secrets and not is_removable(section, key)
                if is_fixed or not differ(was, section.defaults[key]):
                    continue
                if prune:
                    values[key] = section.defaults[key]
                else:
                    self.left_out.append(key)
            elif key in section.free_form:
                values[key] = self._merged(stated, was, key)
            elif not isinstance(stated, Reference):
                values[key] = stated
            elif secret := bare_secret(variables.get(stated.variable, "")):
                values[key] = secret
            else:  # the action is given none, and so decides whether the stored one may go on being used
                (self.unset if was else self.missing).append(stated)
        changed = {key for key, value in values.items() if stored is None or differ(value, stored[key])}
        # A secret goes along with any change, as a new address needs it again.
        again = {key for key in section.secrets if changed and values.get(key)}
        self.to_save: Values = {key: value for key, value in values.items() if key in changed | again}

    def _merged(self, stated: Any, was: Any, path: str) -> Any:
        if isinstance(stated, Reference):
            if value := self._variables.get(stated.variable):
                return value
            (self.unset if was and isinstance(was, str) else self.missing).append(stated)
            return was
        if isinstance(stated, list):  # in a list that changed, a stored password might land in another's place
            before = was if self._is_same(stated, was) else [None] * len(stated)
            return [self._merged(item, old, path) for item, old in zip(stated, before, strict=True)]
        if not isinstance(stated, dict):
            return stated
        was = was if isinstance(was, dict) else {}
        kept = {} if self._prune else {key: value for key, value in was.items() if key not in stated}
        self.left_out += [f"{path}.{key}" for key in kept]
        return {key: self._merged(value, was.get(key), f"{path}.{key}") for key, value in stated.items()} | kept

    def _is_same(self, stated: Any, was: Any) -> bool:
        """But for what references stand for."""
        if isinstance(stated, list):
            return isinstance(was, list) and len(was) == len(stated) and all(map(self._is_same, stated, was))
        if isinstance(stated, dict):
            is_alike = isinstance(was, dict) and was.keys() == stated.keys()
            return is_alike and all(self._is_same(value, was[key]) for key, value in stated.items())
        return isinstance(stated, Reference) or not differ(stated, was)
