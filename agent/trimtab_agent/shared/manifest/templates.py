"""Parses and renders a template. Jinja's own messages quote the text and its values, so none is passed on."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from jinja2 import TemplateSyntaxError, nodes

from trimtab_agent.shared.manifest import sandbox
from trimtab_agent.shared.manifest.budget import Budget, Refused
from trimtab_agent.shared.manifest.limits import LARGEST_RENDERING, MIB
from trimtab_agent.shared.manifest.problems import Problem
from trimtab_agent.shared.manifest.secrets import KEY, KEY_RULE, Secrets
from trimtab_agent.shared.text import is_storable, lookalike, quoted

_SANDBOX = sandbox.Sandbox()
_SEE_FILTERS = "see the list in docs/manifests.md"
_SYNTAX_FAULTS = {
    "Encountered unknown tag": "this tag is unknown or out of place; check its spelling, and the tags that it closes",
    "Unexpected end of template": "a block is never closed; add its end tag",
    "No filter named": f"this filter is not offered; {_SEE_FILTERS}",
    "No test named": "this test is unknown; check its spelling",
}
_BAD_SYNTAX = "this is not valid Jinja; mend the tag, or put literal braces between {% raw %} and {% endraw %}"
_BAD_SECRET = f"read one secret at a time, as secrets.KEY, where KEY is {KEY_RULE}"
_RUN_FAULTS: dict[type, str] = {
    ZeroDivisionError: "this divides by zero; check the divisor first",
    RecursionError: "this calls itself too deeply; give it an end",
    OverflowError: "a number or a range here is too large; make it smaller",
}


class Template:
    def __init__(self, text: str, *, is_stored: bool = False) -> None:
        """Raises Problem."""
        try:
            tree = _SANDBOX.parse(text)
            _refuse_what_is_not_offered(tree)
            self._names = _names_in(tree)
            self._variables = _variables_read(tree)
            self.secret_keys = _secrets_read(tree, is_stored)
            self._calls_services = any(_is_services(call.node) for call in tree.find_all(nodes.Call))
            self.needed_secret_keys = self.secret_keys & set(_secrets_always_read(tree))
            self._compiled = _SANDBOX.from_string(sandbox.Meter().visit(tree).set_environment(_SANDBOX))
        except TemplateSyntaxError as error:
            known = (fault for start, fault in _SYNTAX_FAULTS.items() if str(error.message).startswith(start))
            line = "".join(text.split("\n")[error.lineno - 1 : error.lineno])
            odd = lookalike(line.replace("\xa0", " ")) if str(error.message).startswith("unexpected char") else ""
            raise Problem(error.lineno, next(known, odd or _BAD_SYNTAX)) from None
        except (RecursionError, SyntaxError, MemoryError, ValueError):
            raise Problem(1, "this template is too deeply nested or too complex to compile; simplify it") from None

    def may_read_variable(self, name: str) -> bool:
        return self._variables is None or name in self._variables

    def mentions(self, name: object) -> bool:
        """Whether it is written out as a name or a key, and so was not worked out from values."""
        return isinstance(name, str) and name in self._names

    def render(
        self, context: Mapping[str, Any], secrets: Secrets, services: Callable[..., Any], budget: Budget, copies: int
    ) -> str:
        """Pays for each copy that the catalog will hold. Raises Problem."""
        if self._calls_services:  # in any other template, the name is free for its author's use
            context = {**context, "services": services}
        token = sandbox.budget.set(budget)
        try:
            text = self._compiled.render({**context, "secrets": secrets} if self.secret_keys else context)
            budget.spend(len(text) * (copies - 1))
        except Exception as error:
            frames = traceback.walk_tb(error.__traceback__)
            lines = [line for frame, line in frames if frame.f_code.co_filename == "<template>"]
            raise Problem(lines[-1] if lines else 1, self._describe(error)) from None
        finally:
            sandbox.budget.reset(token)
        if not is_storable(text):
            raise Problem(1, "the result holds a NUL or a broken character; for binary content, use source")
        if len(text.encode()) > LARGEST_RENDERING:
            raise Problem(1, f"the result is larger than {LARGEST_RENDERING // MIB} MiB; make it smaller")
        return text

    def _describe(self, error: Exception) -> str:
        if isinstance(error, Refused):
            return str(error)
        if isinstance(error, sandbox.MissingValue):
            if isinstance(error.holder, Secrets):
                return f'the secret {error.name} is not set in this environment; set it with "trimtab secret set"'
            name = quoted(str(error.name)) if self.mentions(error.name) else "a value used here"
            return f"{name} is not defined for this host, or not offered; set it, or use the default filter"
        fault = f"an operation here does not suit its values ({type(error).__name__}); check their types"
        return _RUN_FAULTS.get(type(error), fault)


def _refuse_what_is_not_offered(tree: nodes.Template) -> None:
    if other := next(tree.find_all((nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)), None):
        raise Problem(other.lineno, "a template cannot include, import or extend another; copy that text in")
    # Inside a condition, Jinja would find these only when a host takes that branch.
    for applied in tree.find_all(nodes.Filter):
        if applied.name not in _SANDBOX.filters:
            raise Problem(applied.lineno, f"the filter {quoted(applied.name)} is not offered; {_SEE_FILTERS}")
    for test in tree.find_all(nodes.Test):
        if test.name not in _SANDBOX.tests:
            raise Problem(test.lineno, _SYNTAX_FAULTS["No test named"])


def _is_services(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Name) and node.name == "services"


def _written_key(node: nodes.Node) -> str | None:
    if isinstance(node, nodes.Getattr):
        return node.attr
    if isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Const):
        return str(node.arg.value)
    return None


def _names_in(tree: nodes.Template) -> set[str | None]:
    return {node.name if isinstance(node, nodes.Name) else _written_key(node) for node in tree.find_all(nodes.Expr)}


def _secrets_read(tree: nodes.Template, is_stored: bool) -> frozenset[str]:
    """Each key is written out, so that it is known beforehand which resources and secrets belong together."""
    uses = [node for node in tree.find_all(nodes.Name) if node.name == "secrets"]
    if any(use.ctx != "load" for use in uses):  # the template has its own variable of that name
        return frozenset()
    called = {id(call.node) for call in tree.find_all(nodes.Call)}
    reads = (read for read in tree.find_all((nodes.Getattr, nodes.Getitem)) if id(read) not in called)
    key_at = {id(next(read.iter_child_nodes())): _written_key(read) or "" for read in reads}
    if bad := next((use for use in uses if not KEY.fullmatch(key_at.get(id(use), ""))), None):
        if is_stored:
            return frozenset()
        raise Problem(bad.lineno, _BAD_SECRET)
    return frozenset(key_at[id(use)] for use in uses)


def _secrets_always_read(node: nodes.Node) -> Iterator[str | None]:
    """Those without which it cannot render: in no branch, and with no default."""
    if isinstance(node, nodes.Getattr | nodes.Getitem) and getattr(node.node, "name", "") == "secrets":
        yield _written_key(node)
    elif isinstance(node, nodes.Template | nodes.Output | nodes.Concat | nodes.Add) or (
        isinstance(node, nodes.Filter) and node.name not in ("default", "d")
    ):
        for child in node.iter_child_nodes():
            yield from _secrets_always_read(child)


def _variables_read(tree: nodes.Template) -> set[str] | None:
    """None where it uses `vars` as a whole, or by a key that it works out."""
    names = set()
    for parent in tree.find_all(nodes.Node):
        for child in parent.iter_child_nodes():
            if isinstance(child, nodes.Name) and child.name == "vars":
                key = _written_key(parent)
                if key is None or hasattr(dict, key):
                    return None
                names.add(key)
    return names
