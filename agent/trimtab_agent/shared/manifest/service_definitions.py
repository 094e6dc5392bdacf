"""Checks a `catalog_service` by the rules of a service file."""

import re
from typing import Any

from trimtab_agent.shared.definitions import read_service
from trimtab_agent.shared.fields import Fields
from trimtab_agent.shared.manifest.nodes import Items, Node, Pairs, Scalar, scalar_value
from trimtab_agent.shared.manifest.problems import Problem, Problems
from trimtab_agent.shared.tree import BadInput, Entry, Table, Value

_NOT_TEXT = {
    *("port", "passing", "warning", "enabletagoverride", "tlsskipverify", "disableredirects", "native"),
    *("successbeforepassing", "failuresbeforewarning", "failuresbeforecritical", "outputmaxsize"),
    *("default", "grpcusetls", "tcpusetls", "h2pingusetls"),
}
_USERS_KEYS = {"meta", "header"}


def read_definition(pairs: Pairs, problems: Problems) -> tuple[str, str, dict[str, Any]]:
    """Its ID, its name, and the definition as JSON. Raises Problem."""
    for key, line in pairs.lines.items():
        if key.lower() == "token":
            raise Problem(line, "a catalog_service takes no token, as the environment grants it; remove the token")
    table = _table(pairs, only_text=False)
    try:
        # Whether script checks may run is for each agent to say.
        read_service(Fields(table, line=pairs.line, is_typed=True), allow_scripts=True)
    except BadInput as error:
        placed = re.fullmatch(r"line (\d+): (.*)", str(error))
        # The agent reads it by the same rules, and reports what it refuses.
        problems.add_unless_stored(int(placed[1]) if placed else pairs.line, placed[2] if placed else str(error))
    fields = Fields(table)
    try:
        return fields.name("ID") or fields.name("Name"), fields.name("Name"), _json(table)
    except BadInput:
        return "", "", {}


def _table(pairs: Pairs, only_text: bool) -> Table:
    entries = []
    for key, node in pairs.values.items():
        field = key.replace("_", "").lower()
        if isinstance(node, Scalar) and node.plain and not node.text:
            raise Problem(node.line, "a key has no value; give it one, or quote text that holds a comma")
        if isinstance(node, Scalar) and field in _NOT_TEXT and not only_text:
            entries.append(Entry(key, scalar_value(node), pairs.lines[key]))
        else:
            entries.append(Entry(key, _value(node, only_text or field in _USERS_KEYS), pairs.lines[key]))
    return Table(tuple(entries))


def _value(node: Node, only_text: bool) -> Value:
    if isinstance(node, Pairs):
        return _table(node, only_text)
    if isinstance(node, Items):
        return [_value(item, only_text) for item in node.items]
    return None if node.is_null else node.text


def _json(value: Value) -> Any:
    if isinstance(value, Table):
        return {entry.key: _json(entry.value) for entry in value.entries}
    return [_json(item) for item in value] if isinstance(value, list) else value
