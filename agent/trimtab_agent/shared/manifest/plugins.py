"""Finds what a plugin offers from its syntax alone. Only an agent ever runs one."""

import ast

from trimtab_agent.shared.manifest.problems import Problem
from trimtab_agent.shared.resources import BUILT_IN


def is_resource_type(name: str, source: bytes) -> bool:
    """False for a plugin that only adds facts. Raises Problem."""
    if name in BUILT_IN or name == "plugin":
        raise Problem(1, f"{name} is the name of a built-in type; rename the plugin")
    try:
        module = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line = getattr(error, "lineno", None) or 1
        raise Problem(line, 'this is not valid Python; "python -m py_compile" on the file says why') from None
    functions = {node.name for node in module.body if isinstance(node, ast.FunctionDef)}
    if {"read", "write"} <= functions:
        return True
    if "facts" not in functions:
        raise Problem(1, "this plugin offers nothing; define the top-level function facts, or both read and write")
    return False
