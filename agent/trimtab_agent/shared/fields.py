"""Typed access to a document's fields, with errors that name the field and its line."""

import re
from collections.abc import Iterable, Mapping

from trimtab_agent.shared.durations import LONGEST, parse_duration
from trimtab_agent.shared.text import MAX_NAME, did_you_mean, is_one_line, is_storable, quoted
from trimtab_agent.shared.tree import BadInput, Entry, Table, Value
from trimtab_agent.shared.unsupported import NOT_SUPPORTED

_UNNAMED = 'is in a block with no name; write it like service "web" { ... }'


def _fold(key: str) -> str:
    """Consul takes `EnableTagOverride`, `enable_tag_override` and `enabletagoverride` alike."""
    return key.replace("_", "").lower()


def _snake_case(key: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", key).lower()


def _is_blank(value: Value, is_typed: bool) -> bool:
    if isinstance(value, Table):
        return not value.entries if is_typed else all(_is_blank(entry.value, is_typed) for entry in value.entries)
    return not value or value == "0s"


def _whole(value: Value) -> int | None:
    """Programs that know only one kind of number write 8080.0."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if type(value) is int else None


def _unquoted(value: Value) -> str:
    return ", without quotes" if isinstance(value, str) else ""


class Fields:
    """One table of a document. Read what you know, then call `finish` to refuse the rest. Null counts as absent.

    A client sends whole blocks of empty fields, which ask for nothing. In what a person typed, each key is meant.
    """

    def __init__(self, table: Table, path: str = "", line: int | None = None, *, is_typed: bool = False) -> None:
        self._is_typed = is_typed
        self._path = path
        self._line = line
        self._read: dict[str, str] = {}  # as the reader spells them
        self._entries: dict[str, list[Entry]] = {}
        for entry in table.entries:
            if entry.value is not None:
                self._entries.setdefault(_fold(entry.key), []).append(entry)

    def is_blank(self) -> bool:
        return _is_blank(Table(tuple(entry for entries in self._entries.values() for entry in entries)), self._is_typed)

    def has(self, key: str) -> bool:
        return _fold(key) in self._entries

    def error(self, key: str, problem: str) -> BadInput:
        """Spells the field as the user did."""
        entry = self._entries.get(_fold(key), [Entry(key, None, self._line)])[-1]
        return BadInput(f"{self._path}{entry.key} {problem}", entry.line)

    def _take(self, key: str) -> Value:
        self._read[_fold(key)] = key
        entries = self._entries.get(_fold(key), [])
        if len(entries) > 1:
            raise self.error(key, "is given twice; keep one")
        return entries[0].value if entries else None

    def _checked_text(self, key: str, value: Value, longest: int) -> str:
        if not isinstance(value, str):
            raise self.error(key, "must be text in double quotes")
        if len(value) > longest:
            raise self.error(key, f"is longer than {longest} characters")
        if not is_storable(value):
            raise self.error(key, "holds a NUL or a broken Unicode character")
        return value

    def text(self, key: str, longest: int = 4096) -> str:
        value = self._take(key)
        return "" if value is None else self._checked_text(key, value, longest)

    def raw_text(self, key: str) -> str:
        """Text of any length and content, for the caller to clean."""
        value = self._take(key)
        if not isinstance(value, str | None):
            raise self.error(key, "must be text in double quotes")
        return value or ""

    def name(self, key: str, longest: int = MAX_NAME) -> str:
        value = self.text(key, longest)
        if not is_one_line(value):
            raise self.error(key, "holds a control character")
        return value

    def whole(self, key: str, low: int, high: int, default: int = 0) -> int:
        value = self._take(key)
        if value is None:
            return default
        if (number := _whole(value)) is None or not low <= number <= high:
            raise self.error(key, f"must be a whole number from {low} to {high}{_unquoted(value)}")
        return number

    def number(self, key: str, low: float, high: float, default: float = 0.0) -> float:
        value = self._take(key)
        if value is None:
            return default
        if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
            raise self.error(key, f"must be a number from {low:.10g} to {high:.10g}{_unquoted(value)}")
        return float(value)

    def wholes(self, key: str, low: int, high: int) -> tuple[int, ...]:
        value = self._take(key)
        if value is None:
            return ()
        numbers = [each for each in map(_whole, value) if each is not None] if isinstance(value, list) else []
        if numbers != value or not all(low <= number <= high for number in numbers):
            raise self.error(key, f"must be a list of whole numbers from {low} to {high}")
        return tuple(numbers)

    def flag(self, key: str) -> bool:
        value = self._take(key)
        if not isinstance(value, bool | None):
            raise self.error(key, f"must be true or false{_unquoted(value)}")
        return bool(value)

    def seconds(self, key: str) -> float:
        """A duration; a bare number is nanoseconds, as Go clients send it."""
        value = self._take(key)
        if value is None or value == "":
            return 0.0
        if isinstance(value, int) and (value == 0 or 1e6 <= value <= LONGEST * 1e9):
            return value / 1e9
        try:
            return parse_duration(value if isinstance(value, str) else "")
        except ValueError:
            raise self.error(key, 'must be a duration with a unit, such as "10s", "5m" or "1h30m"') from None

    def texts(self, key: str, most: int, longest: int) -> tuple[str, ...]:
        value = self._take(key)
        if not isinstance(value, list | None):
            raise self.error(key, 'must be a list, such as ["one", "two"]')
        if value and len(value) > most:
            raise self.error(key, f"has more than {most} items")
        return tuple(self._checked_text(key, item, longest) for item in value or ())

    def mapping(self, key: str, most: int, longest: int) -> dict[str, list[str]]:
        """A table whose keys are the user's own. Each value is text or a list of text."""
        value = self._take(key)
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        if not isinstance(value, Table | None):
            raise self.error(key, "must be an object")
        mapping: dict[str, list[str]] = {}
        for entry in value.entries if value else ():
            items = entry.value if isinstance(entry.value, list) else [entry.value]
            if not all(isinstance(item, str) for item in items):
                raise self.error(key, f"key {quoted(entry.key)} must have text in double quotes as its value")
            checked = [self._checked_text(key, item, longest) for item in items]
            mapping.setdefault(self._checked_text(key, entry.key, MAX_NAME), []).extend(checked)
        if len(mapping) > most:
            raise self.error(key, f"has more than {most} keys")
        return mapping

    def tables(self, key: str) -> list["Fields"]:
        """Every table under this key, whether written as repeated blocks or as a list."""
        self._read[_fold(key)] = key
        tables = []
        for entry in self._entries.get(_fold(key), []):
            items = entry.value if isinstance(entry.value, list) else [entry.value]
            for position, item in enumerate(items):
                if not isinstance(item, Table):
                    raise self.error(key, "must be an object or a list of objects")
                suffix = f"[{position}]" if isinstance(entry.value, list) else ""
                tables.append(Fields(item, f"{self._path}{entry.key}{suffix}.", entry.line, is_typed=self._is_typed))
        return tables

    def table(self, key: str) -> "Fields":
        tables = self.tables(key)
        if len(tables) > 1:
            raise self.error(key, "is given twice; keep one")
        return tables[0] if tables else Fields(Table(), f"{self._path}{key}.", self._line)

    def named_tables(self, if_text: str = _UNNAMED) -> list[tuple[str, "Fields"]]:
        """The `"label" { ... }` blocks of this table."""
        named = []
        for entry in (entry for entries in self._entries.values() for entry in entries):
            if isinstance(entry.value, str):
                raise self.error(entry.key, if_text)
            only = Fields(Table((entry,)), self._path, self._line, is_typed=self._is_typed)
            named += [(entry.key, table) for table in only.tables(entry.key)]
        return named

    def allow_defaults(self, defaults: Mapping[str, Value]) -> None:
        """For fields that are not supported, but may spell out what happens anyway."""
        for key, default in defaults.items():
            if [entry.value for entry in self._entries.get(_fold(key), [])] == [default]:
                self._take(key)

    def unread(self) -> list[Entry]:
        return [entry for key, entries in self._entries.items() if key not in self._read for entry in entries]

    def finish(self, unsupported: Iterable[str] = (), ignored: Iterable[str] = ()) -> None:
        """Refuses whatever was not read. An unsupported field may be blank."""
        unsupported = {_fold(key) for key in unsupported}
        self._read.update((_fold(key), key) for key in ignored)
        for key, entries in self._entries.items():
            if key in self._read:
                continue
            if key not in unsupported:
                raise self._unknown(entries[0])
            if not all(_is_blank(entry.value, self._is_typed) for entry in entries):
                raise self.error(key, f"{NOT_SUPPORTED}; remove it")

    def _unknown(self, entry: Entry) -> BadInput:
        return BadInput(f"unknown field {quoted(self._path + entry.key)}; {self.cure_for(entry.key)}", entry.line)

    def cure_for(self, unknown: str) -> str:
        known = map(_snake_case, self._read.values()) if unknown.islower() else self._read.values()
        return did_you_mean(unknown, known, "remove it")
