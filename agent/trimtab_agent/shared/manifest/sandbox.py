"""Jinja's sandbox, made to pay from a budget before it does work, and to give the same text every time."""

import functools
import re
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from contextvars import ContextVar
from typing import Any, NoReturn

from jinja2 import StrictUndefined, Undefined, nodes
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Cycler, Namespace
from jinja2.visitor import NodeTransformer

from trimtab_agent.shared.manifest.budget import STEP, Budget, Refused

# Unset while a template is compiled, which keeps Jinja from working out constants unmetered.
budget: ContextVar[Budget] = ContextVar("budget")

_CALL = 10 * STEP
_LARGEST_NUMBER_BITS = 1024
_COLLECTIONS = (list, tuple, KeysView, ValuesView, ItemsView)
_WIDTH = re.compile(r"[%)][-+ #0]*(\*|[0-9]*)(?:\.(\*|[0-9]*))?")

# These do not look at all of their value.
_CHEAP = {"count", "d", "default", "first", "last", "length", "get", "defined", "undefined", "none", "mapping"}
# These take text a character at a time.
_BY_ITEM = {
    *("batch", "dictsort", "groupby", "join", "list", "map", "max", "min", "reject", "rejectattr", "select"),
    *("selectattr", "slice", "sort", "sum", "title", "unique", "urlencode", "wordcount"),
}
_FILTERS = {
    *_CHEAP,
    *_BY_ITEM,
    *("abs", "capitalize", "center", "e", "escape", "filesizeformat", "float", "format", "indent", "int", "items"),
    *("lower", "replace", "reverse", "round", "safe", "string", "tojson", "trim", "truncate", "upper"),
}
_TEXT_METHODS = {
    *("capitalize", "center", "count", "endswith", "find", "isalnum", "isalpha", "isdigit", "join", "ljust", "lower"),
    *("lstrip", "partition", "removeprefix", "removesuffix", "replace", "rjust", "rpartition", "rsplit", "rstrip"),
    *("split", "splitlines", "startswith", "strip", "title", "upper", "zfill"),
}
_MAPPING_METHODS = {"get", "items", "keys", "values"}


class MissingValue(Exception):
    def __init__(self, name: object, holder: object) -> None:
        self.name, self.holder = name, holder


class _Missing(StrictUndefined):
    """Jinja's own message would quote a key, which may be a variable's value."""

    __slots__ = ()

    def __init__(self, hint: Any = None, obj: Any = None, name: Any = None, exc: Any = None) -> None:
        super().__init__("missing", obj, name, lambda _hint: MissingValue(name, obj))  # type: ignore[arg-type]

    def __repr__(self) -> NoReturn:
        self._fail_with_undefined_error()


def _weigh(value: Any) -> int:
    """Pays for going through all of a value, and returns what that cost."""
    spend, total, waiting = budget.get().spend, 0, [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, str):
            cost = len(item)
        elif isinstance(item, int):
            if item.bit_length() > _LARGEST_NUMBER_BITS:
                raise Refused("a number here is too large; keep it under 300 digits")
            continue
        elif isinstance(item, dict):
            cost = 2 * STEP * len(item)
            waiting += (*item, *item.values())
        elif isinstance(item, range):
            cost = STEP * len(item)
        elif isinstance(item, Namespace):
            cost = STEP
            waiting.append(item._Namespace__attrs)
        elif isinstance(item, _COLLECTIONS):
            cost = STEP * len(item)
            waiting += item
        else:
            continue
        spend(cost)
        total += cost
    return total


def _weighed(value: Any) -> Any:
    _weigh(value)
    return value


def _searched(value: Any) -> Any:
    """Looking for a key does not go through the mapping."""
    return value if isinstance(value, dict) else _weighed(value)


def _printable(value: Any) -> Any:
    """A method would print as its address, and change the file on every run."""
    if not isinstance(value, Undefined) and (callable(value) or isinstance(value, Cycler)):
        raise Refused('this prints a function; add "()", or write a key as ["name"]')
    return _weighed(value)


def _paid(characters: int) -> bool:
    budget.get().spend(characters)
    return True


def _extent(value: Any) -> int:
    return abs(value) if isinstance(value, int) else _weigh(value)


def _format_cost(pattern: str, values: Any) -> int:
    widths = [width for pair in _WIDTH.findall(pattern) for width in pair if width]
    numbers = values if "*" in widths and isinstance(values, tuple) else ()
    repeats = pattern.count("%(") * _weigh(values)
    return repeats + sum(map(_extent, numbers)) + sum(int(width[:20]) for width in widths if width != "*")


def _growth(name: str, value: Any, arguments: tuple[Any, ...], named: Mapping[str, Any]) -> int:
    """An upper bound, for the operations whose cost is not the sum of their arguments' sizes."""
    given = (*arguments, *named.values())
    match name:
        case "center" | "ljust" | "rjust" | "zfill":
            return sum(map(_extent, given))
        case "batch" | "slice":
            return max(map(_extent, given), default=0) * (STEP + _weigh(given))
        case "round":
            return sum(map(_extent, given)) ** 2
        case "indent":
            return (len(str(value).splitlines()) + 1) * sum(map(_extent, given))
        case "tojson":
            return _weigh(value) * (4 + sum(map(_extent, given)))
        case "replace":
            old = arguments[0] if arguments else named.get("old", "")
            return str(value).count(str(old)) * _weigh(given)
        case "join":
            return len(value) * _weigh(given)
        case "sum" if any(isinstance(argument, list | tuple) for argument in given):
            return len(value) * _weigh(value) // STEP
        case "trim" | "strip" | "lstrip" | "rstrip" | "rsplit" | "rpartition":
            return _weigh(value) * _weigh(given) // STEP
        case "format":
            return _format_cost(str(value), named or arguments)
    return 0


def _metered(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """For a filter or a test."""
    first = int(hasattr(function, "jinja_pass_arg"))

    @functools.wraps(function)
    def run(*arguments: Any, **named: Any) -> Any:
        spend = budget.get().spend
        spend(_CALL)
        if name in _CHEAP:
            return function(*arguments, **named)
        value, rest = arguments[first], arguments[first + 1 :]
        if isinstance(value, LoopContext) and name in _FILTERS:
            raise Refused("loop cannot be filtered; use one of its attributes, such as loop.index")
        _weigh((value, *rest, *named.values()))
        if name in _BY_ITEM and isinstance(value, str):
            spend(STEP * len(value))
        spend(_growth(name, value, rest, named))
        result = function(*arguments, **named)
        return _weighed(list(result) if isinstance(result, Iterator) else result)

    return run


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("+", "-", "*", "/", "//", "%", "**"))

    def __init__(self) -> None:
        super().__init__(undefined=_Missing, keep_trailing_newline=True, optimized=False, finalize=_printable)
        del self.globals["lipsum"]
        self.filters = {name: _metered(name, function) for name, function in self.filters.items() if name in _FILTERS}
        self.filters |= {"(pay)": _paid, "(weigh)": _weighed, "(search)": _searched, "(print)": _printable}
        self.tests = {name: _metered(name, function) for name, function in self.tests.items()}  # type: ignore[arg-type]

    def wrap_str_format(self, value: Any) -> None:
        """str.format is not offered."""

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if isinstance(obj, str):
            return attr in _TEXT_METHODS
        if isinstance(obj, dict):
            return attr in _MAPPING_METHODS
        if isinstance(obj, list | tuple):
            return attr in ("count", "index", "grouper", "list")
        return isinstance(obj, LoopContext | Namespace | Cycler) and super().is_safe_attribute(obj, attr, value)

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, dict) and attribute in obj and attribute not in _MAPPING_METHODS:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        budget.get().spend(STEP)
        return super().getitem(obj, _weighed(argument))

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        spend = budget.get().spend
        spend(_CALL)
        given = {key: value for key, value in named.items() if key not in ("_loop_vars", "_block_vars")}
        _weigh((*arguments, *given.values()))
        owner = getattr(function, "__self__", None)
        name = function.__name__ if isinstance(owner, str | dict | list | tuple) else ""
        if name == "join" and arguments:
            spend(_growth(name, arguments[0], (owner,), {}))
        elif name and name not in _CHEAP:
            spend(_weigh(owner) + _growth(name, owner, arguments, given))
        result = super().call(context, function, *arguments, **named)
        return result if name in _CHEAP else _weighed(result)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        spend = budget.get().spend
        spend(3 * STEP)
        sizes = _weigh(left), _weigh(right)
        if operator == "*":
            spend(sizes[0] * right if isinstance(right, int) else sizes[1] * left if isinstance(left, int) else 0)
        elif operator == "**" and isinstance(left, int) and isinstance(right, int) and right > 0:
            spend((left.bit_length() * right // 8) ** 2)
        elif operator == "%" and isinstance(left, str):
            spend(_format_cost(left, right))
        result = super().call_binop(context, operator, left, right)
        if isinstance(result, set):
            raise Refused("a set has no fixed order; use the reject filter")
        return _weighed(result)


def _through(filter_name: str, node: nodes.Node, line: int) -> nodes.Filter:
    return nodes.Filter(node, filter_name, [], [], None, None, lineno=line)


def _payment(node: nodes.Node) -> nodes.Filter:
    """For one pass through a loop, macro or block."""
    parts = list(node.find_all(nodes.Node))
    cost = STEP * len(parts) + sum(len(part.data) for part in parts if isinstance(part, nodes.TemplateData))
    return _through("(pay)", nodes.Const(cost, lineno=node.lineno), node.lineno)


class Meter(NodeTransformer):
    """Adds payments for the work that the sandbox has no hook for."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        if isinstance(node, nodes.For | nodes.Macro | nodes.CallBlock | nodes.Block):
            payment = _payment(node)
            super().generic_visit(node)
            node.body.insert(0, nodes.ExprStmt(payment, lineno=node.lineno))
            if isinstance(node, nodes.For) and node.test:
                node.test = nodes.And(_payment(nodes.Operand("eq", node.test, lineno=node.lineno)), node.test)
            return node
        super().generic_visit(node)
        if isinstance(node, nodes.Concat):
            node.nodes = [_through("(print)", part, node.lineno) for part in node.nodes]
        elif isinstance(node, nodes.Compare):
            node.expr = _through("(weigh)", node.expr, node.lineno)
            for operand in node.ops:
                operand.expr = _through("(search)" if "in" in operand.op else "(weigh)", operand.expr, node.lineno)
        elif (
            isinstance(node, nodes.List | nodes.Dict)
            or (isinstance(node, nodes.Tuple) and node.ctx == "load")
            or (isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice))
        ):
            return _through("(weigh)", node, node.lineno)
        return node
