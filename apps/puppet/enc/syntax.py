"""What Puppet accepts from a classifier. A slip found here would otherwise fail every compile."""

import math
import re
from typing import Any

from django.core.exceptions import ValidationError

from trimtab_agent.shared.text import is_storable, quoted

_ENVIRONMENT = re.compile(r"\w+", re.ASCII)
_CLASS = re.compile(r"[a-z][a-z0-9_]*(::[a-z][a-z0-9_]*)*")
_VARIABLE = re.compile(r"[a-z_][a-zA-Z0-9_]*")
_RESERVED = ("facts", "trusted", "server_facts", "environment")
LONGEST_KEY = 255
DEEPEST = 20


def environment_problem(name: str | None) -> str:
    if not name or _ENVIRONMENT.fullmatch(name):
        return ""
    return f"Puppet cannot use the environment {name}: a Puppet environment's name holds only letters, digits and _."


def as_mapping(classes: Any) -> Any:
    """Puppet also takes a list of names, and null for no parameters."""
    if isinstance(classes, list) and all(isinstance(name, str) for name in classes):
        return {name: {} for name in classes}
    if isinstance(classes, dict):
        return {name: {} if given is None else given for name, given in classes.items()}
    return classes


def validate_classes(classes: object) -> None:
    if not isinstance(classes, dict):
        raise ValidationError("Give a list of class names, or an object from each name to its parameters.")
    for name, parameters in classes.items():
        if len(name) > LONGEST_KEY or not _CLASS.fullmatch(name):
            raise ValidationError(f"{quoted(name)} is not a class name, such as ntp or profile::web_server.")
        _check_variables(parameters, f"The parameters of {name}")


def validate_parameters(parameters: Any) -> None:
    _check_variables(parameters, "Parameters")
    for name in _RESERVED:
        if name in parameters:
            raise ValidationError(f"Puppet keeps the name {name} for itself.")


def _check_variables(variables: object, whose: str) -> None:
    if not isinstance(variables, dict):
        raise ValidationError(f"{whose} must be an object from names to values.")
    for name, value in variables.items():
        if len(name) > LONGEST_KEY or not _VARIABLE.fullmatch(name):
            raise ValidationError(f"{quoted(name)} is not a parameter name, such as port or ntp_servers.")
        _check_value(value, name, 0)


def _check_value(value: object, name: str, depth: int) -> None:
    if depth > DEEPEST:
        raise ValidationError(f"{name} is nested more than {DEEPEST} deep.")
    if isinstance(value, str) and not is_storable(value):
        raise ValidationError(f"{name} holds a NUL or a broken Unicode character.")
    if isinstance(value, float) and ("e" in repr(value) or not math.isfinite(value)):
        raise ValidationError(f"{name} holds {value}, which Puppet would read as text. Give it as text.")
    if isinstance(value, dict) and any(len(key) > LONGEST_KEY for key in value):
        raise ValidationError(f"{name} has a key of more than {LONGEST_KEY} characters.")
    inner = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else []
    for item in inner:
        _check_value(item, name, depth + 1)
