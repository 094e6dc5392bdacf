"""The types that run a revision's own code."""

from typing import Any, Self

from trimtab_agent.shared.manifest.form import Form
from trimtab_agent.shared.manifest.nodes import plain_json
from trimtab_agent.shared.resources.base import COMMON_KEYS, Base, Common
from trimtab_agent.shared.text import is_one_line

_GUARDS = ("creates", "unless", "only_if", "on_change")


class Command(Base, frozen=True, kw_only=True, tag="command"):
    """It runs when every guard that it has calls for it. Each command is an argument list."""

    run: tuple[str, ...]
    creates: str = ""
    unless: tuple[str, ...] = ()
    only_if: tuple[str, ...] = ()
    on_change: tuple[str, ...] = ()  # keys of earlier resources, which it also requires
    timeout: float = 60.0
    user: str = ""
    cwd: str = "/"
    env: dict[str, str] = {}

    provider = "command"
    shown_keys = COMMON_KEYS | {"name", "creates", "on_change", "timeout", "user", "cwd"}
    secret_keys = ("run", "unless", "only_if", "env")
    main_property = "run"
    runs_code = True
    outlasts_catalog = False
    leftover_message = "It was run, and what it did stays."

    @classmethod
    def read(cls, form: Form, common: Common) -> Self:
        form.require("name")
        if not common["absent"]:
            form.require("run")
            if not any(guard in form.values and not form.is_empty_list(guard) for guard in _GUARDS):
                cure = f"add one of {', '.join(_GUARDS)}"
                form.problems.add(form.pairs.line, f"this command would run every time; {cure}")
        env = form.text_mapping("env")
        if not all(name and "=" not in name and is_one_line(name) for name in env):
            form.refuse("env", 'has a name that is empty or holds "="; write each as "NAME: value"')
        return cls(
            path=form.name("name"),
            run=form.arguments("run"),
            creates=form.path("creates"),
            unless=form.arguments("unless"),
            only_if=form.arguments("only_if"),
            timeout=form.timeout(),
            user=form.account("user"),
            cwd=form.path("cwd", may_be_root=True) or "/",
            env=env,
            **common,
        )


class PluginResource(Base, frozen=True, kw_only=True, tag="plugin"):
    plugin: str
    properties: dict[str, Any] = {}
    on_change: tuple[str, ...] = ()  # as a command's
    has_refresh: bool = False  # or else `on_change` calls write
    timeout: float | None = None  # for each call

    provider = "plugin"
    shown_keys = COMMON_KEYS | {"name"}
    secret_keys = None
    secret_property = "ensure"  # stands for its properties, where those are not known
    runs_code = True

    @property
    def type(self) -> str:
        return self.plugin

    @classmethod
    def read(cls, form: Form, common: Common) -> Self:
        form.require("name")
        properties = {key: plain_json(node) for key, node in form.values.items() if key not in cls.shown_keys}
        if not all(0 < len(key) <= 256 and is_one_line(key) for key in properties):
            form.problems.add(form.pairs.line, "a property's name must be one line of 1 to 256 characters")
        return cls(path=form.name("name"), plugin=form.name("type"), properties=properties, **common)
