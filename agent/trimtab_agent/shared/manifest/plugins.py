"""Finds what a plugin offers from its syntax alone. Only an agent ever runs one."""

import ast
from typing import NamedTuple

from trimtab_agent.shared.abilities import FIRST_TYPES
from trimtab_agent.shared.manifest.problems import Problem

ENGINE_KEYS = frozenset({"on_change", "timeout"})
DECLARATION = "TRIMTAB_KEYS"


class PluginType(NamedTuple):
    engine_keys: frozenset[str] = ENGINE_KEYS  # those that are not properties of its resources
    has_refresh: bool = False


def resource_type(name: str, source: bytes) -> PluginType | None:
    """None for a plugin that only adds facts. Raises Problem."""
    if name in FIRST_TYPES:  # any later type gives way to a plugin, which may be older than it
        raise Problem(1, f"{name} is the name of a built-in type; rename the plugin")
    try:
        module = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line = getattr(error, "lineno", None) or 1
        raise Problem(line, 'this is not valid Python; "python -m py_compile" on the file says why') from None
    functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
    if {"read", "write"} <= functions.keys():
        return PluginType(_engine_keys(module, functions), "refresh" in functions)
    if "facts" not in functions:
        raise Problem(1, "this plugin offers nothing; define the top-level function facts, or both read and write")
    return None


def _engine_keys(module: ast.Module, functions: dict[str, ast.FunctionDef]) -> frozenset[str]:
    """Unless the plugin says, a key stays a property wherever its code could use it as one."""
    if (declared := _declared_keys(module)) is not None:
        return declared
    return frozenset() if _takes_any_property(functions["write"]) else ENGINE_KEYS - _names_in(module)


def _declared_keys(module: ast.Module) -> frozenset[str] | None:
    for node in module.body:
        if isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if isinstance(target, ast.Name) and target.id == DECLARATION:
                items = node.value.elts if isinstance(node.value, ast.List | ast.Tuple | ast.Set) else [node.value]
                keys = frozenset(str(item.value) if isinstance(item, ast.Constant) else "" for item in items)
                if not keys <= ENGINE_KEYS:
                    raise Problem(node.lineno, f'{DECLARATION} must be a list of "on_change", "timeout" or both')
                return keys
    return None


def _names_in(module: ast.Module) -> set[object]:
    names: set[object] = set()
    for node in ast.walk(module):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.add(node.value)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "dict":
            names.update(keyword.arg for keyword in node.keywords)
    return names


def _takes_any_property(write: ast.FunctionDef) -> bool:
    """Whether it uses its properties other than as properties["NAME"] or properties.get("NAME")."""
    parameters = [*write.args.posonlyargs, *write.args.args]
    if len(parameters) < 2 or write.decorator_list:
        return True
    by_name = set()
    for node in ast.walk(write):
        match node:
            case ast.Subscript(value=holder, slice=ast.Constant()):
                by_name.add(holder)
            case ast.Call(func=ast.Attribute(value=holder, attr="get"), args=[ast.Constant(), *_]):
                by_name.add(holder)
    uses = (node for node in ast.walk(write) if isinstance(node, ast.Name) and node.id == parameters[1].arg)
    return not by_name.issuperset(uses)
