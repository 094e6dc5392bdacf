"""The type service."""

import re
from typing import Self

from trimtab_agent.shared.manifest.form import Form
from trimtab_agent.shared.resources.base import COMMON_KEYS, Base, Common

RUNNING, STOPPED = "running", "stopped"
_KINDS = (".service", ".socket", ".timer", ".path", ".target", ".mount", ".automount", ".swap", ".slice")
_NAME = re.compile(r"\w[\w:.\\-]*(@[\w:\\-][\w:.\\@-]*)?", re.ASCII)
_LONGEST_NAME = 247  # systemd's 255, less ".service"
_TIMEOUT = 300.0


class Service(Base, frozen=True, kw_only=True, tag="service"):
    """A systemd unit. Its `path` lacks ".service", so that both spellings are one resource."""

    state: str = ""  # empty leaves it as it is found
    enabled: bool | None = None
    on_change: tuple[str, ...] = ()  # as a command's
    reload: bool = False
    timeout: float = _TIMEOUT

    provider = "service"
    shown_keys = COMMON_KEYS | {"name", "state", "enabled", "on_change", "reload", "timeout"}
    main_property = "state"
    runs_code = True
    leftover_message = "It was started, stopped, restarted, enabled or disabled, and stays as it is."

    @property
    def unit(self) -> str:
        return self.path if self.path.endswith(_KINDS) else f"{self.path}.service"

    @property
    def declared(self) -> dict[str, object]:
        if self.absent:
            return {"state": STOPPED, "enabled": False}
        given = {"state": self.state or None, "enabled": self.enabled}
        return {name: value for name, value in given.items() if value is not None}

    @classmethod
    def read(cls, form: Form, common: Common) -> Self:
        form.require("name")
        name, state, reload = form.name("name", _LONGEST_NAME), form.text("state"), form.flag("reload")
        if name and not _NAME.fullmatch(name):
            form.refuse("name", "must be one unit's name, such as nginx, backup.timer or app@8001")
        if state not in (None, RUNNING, STOPPED):
            form.refuse("state", "must be running or stopped; to restart it after a change, use on_change")
        enabled = form.flag("enabled") if "enabled" in form.values else None
        has_triggers = "on_change" in form.values and not form.is_empty_list("on_change")
        if common["absent"]:
            if state == RUNNING or enabled:
                form.refuse("ensure", "is absent, which stops and disables the unit; drop it, or state and enabled")
        elif not (has_triggers or {"state", "enabled"} & form.values.keys()):
            form.problems.add(form.pairs.line, 'this service would do nothing; add "state: running" or another wish')
        elif reload and not has_triggers:
            form.refuse("reload", "says what on_change does; add on_change, or drop it")
        short = name.removesuffix(".service")
        return cls(
            path=name if short.endswith(_KINDS) else short,
            state=state or "",
            enabled=enabled,
            reload=reload,
            timeout=form.timeout() if "timeout" in form.values else _TIMEOUT,
            **common,
        )
