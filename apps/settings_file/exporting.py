"""The present settings, with a reference to a variable in the place of each secret."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from apps.core.actor import Actor, Role
from apps.core.changes import snapshot
from apps.core.questions import digest
from apps.core.rest.sections import Section, Values
from trimtab_agent.shared.settings_file import PREFIX

# Puppet's nodes cannot read an environment's secrets, so their passwords are among their parameters, with no mark.
_SECRET_NAME = re.compile(
    r"(password|passwd|passphrase|secret|token|credential|(api|access|private|secret|license|master)[_-]?key"
    r"|(\A|[_.-])(pass|pwd?))(s|_hash)?\Z",
    re.IGNORECASE,
)
_SECRET_TEXT = re.compile(rf"://[^/\s:@]*:[^/\s@]+@|PRIVATE KEY-----|\A\$\{{?{PREFIX}")
_IN_CLEAR = (
    "Variables and Puppet parameters that are written out: {:,}. Read them before you commit. "
    "A password for a template belongs in `trimtab secret set`."
)


@dataclass(frozen=True)
class _Withheld:
    path: tuple[str, ...]


def export(sections: Sequence[Section], *, actor: Actor) -> dict[str, Any]:
    actor.require(Role.ADMIN)
    exporter = _Exporter()
    with snapshot():
        settings = {section.key: exporter.part(section) for section in sections}
    notes = [_IN_CLEAR.format(exporter.in_clear)] if exporter.in_clear else []
    return {"settings": _with_references(settings, exporter.variables()), "notes": notes}


class _Exporter:
    def __init__(self) -> None:
        self._withheld: list[_Withheld] = []
        self.in_clear = 0

    def part(self, section: Section) -> Values | list[Values]:
        items = [self._item(section, name, values) for name, (_, values) in section.stored().items()]
        return items[0] if section.is_single else items

    def variables(self) -> dict[_Withheld, str]:
        """No two share one, or a secret would be sent to another's address."""
        by_name = defaultdict(list)
        for each in self._withheld:
            by_name[re.sub("[^A-Z0-9]+", "_", "_".join(each.path).upper()).strip("_")].append(each)
        return {
            each: PREFIX + name + (f"__{digest(each.path)[:8].upper()}" if len(alike) > 1 else "")
            for name, alike in by_name.items()
            for each in alike
        }

    def _item(self, section: Section, name: str, values: Values) -> Values:
        item: Values = {}
        for key, value in section.exported(values).items():
            path = (section.key, name, key)
            if isinstance(value, dict):
                value = dict(sorted(value.items()))  # deeper ones keep their order, which a template can see
            if key in section.secrets:
                if value:
                    item[key] = self._withhold(path)
            elif key not in section.free_form:
                item[key] = value
            elif section.holds_passwords:
                item[key] = self._screened(value, path, False)
            else:
                item[key] = value
                self.in_clear += len(value)
        return item

    def _screened(self, value: Any, path: tuple[str, ...], is_secret: bool) -> Any:
        if isinstance(value, dict):
            return {
                key: self._screened(item, (*path, key), is_secret or bool(_SECRET_NAME.search(key)))
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self._screened(item, (*path, str(place)), is_secret) for place, item in enumerate(value, 1)]
        if value and isinstance(value, str):
            if is_secret or _SECRET_TEXT.search(value):
                return self._withhold(path)
            self.in_clear += 1
        return value

    def _withhold(self, path: tuple[str, ...]) -> _Withheld:
        self._withheld.append(_Withheld(path))
        return self._withheld[-1]


def _with_references(value: Any, variables: dict[_Withheld, str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_references(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_references(item, variables) for item in value]
    return f"${variables[value]}" if isinstance(value, _Withheld) else value
