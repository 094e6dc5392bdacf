"""The types user and group. None leaves a property as it is found."""

import re
from typing import Self

from trimtab_agent.shared.manifest.form import Form
from trimtab_agent.shared.resources.base import COMMON_KEYS, Base, Common

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,30}[A-Za-z0-9_.$-]?")
_NAME_RULE = 'up to 32 letters, digits, "_", "." and "-"'
_HIGHEST_ID = 2**32 - 2


class Group(Base, frozen=True, kw_only=True, tag="group"):
    gid: int | None = None
    system: bool = False  # only when it is made

    provider = "group"
    shown_keys = COMMON_KEYS | {"name", "gid", "system"}

    @property
    def declared(self) -> dict[str, object]:
        return {} if self.gid is None else {"gid": self.gid}

    @classmethod
    def read(cls, form: Form, common: Common) -> Self:
        return cls(path=_name(form, common), gid=_id(form, "gid"), system=form.flag("system"), **common)


class User(Base, frozen=True, kw_only=True, tag="user"):
    uid: int | None = None
    group: str | None = None
    groups: tuple[str, ...] | None = None  # all of its supplementary ones
    home: str | None = None
    shell: str | None = None
    system: bool = False  # only when it is made
    remove_home: bool = False

    provider = "user"
    shown_keys = COMMON_KEYS | {"name", "uid", "group", "groups", "home", "shell", "system", "remove_home"}

    @property
    def declared(self) -> dict[str, object]:
        given = {name: getattr(self, name) for name in ("uid", "group", "groups", "home", "shell")}
        return {name: value for name, value in given.items() if value is not None}

    @classmethod
    def read(cls, form: Form, common: Common) -> Self:
        groups, remove_home = form.texts("groups"), form.flag("remove_home")
        if not all(map(_NAME.fullmatch, groups)):
            form.refuse("groups", f"must be a list such as [adm, docker], each name of {_NAME_RULE}")
        if remove_home and not common["absent"]:
            form.refuse("remove_home", 'is for a user who is removed; drop it, or add "ensure: absent"')
        return cls(
            path=_name(form, common),
            uid=_id(form, "uid"),
            group=form.account("group") or None,
            groups=tuple(sorted(set(groups))) if "groups" in form.values else None,
            home=_passwd_path(form, "home"),
            shell=_passwd_path(form, "shell"),
            system=form.flag("system"),
            remove_home=remove_home,
            **common,
        )


def _name(form: Form, common: Common) -> str:
    form.require("name")
    name = form.name("name")
    if name and (name.isdigit() or not _NAME.fullmatch(name)):
        form.refuse("name", f"must be {_NAME_RULE}, and not a number")
    elif name == "root" and common["absent"]:
        form.refuse("name", "is root, which a host cannot do without; remove this resource")
    return name


def _id(form: Form, key: str) -> int | None:
    if (text := form.text(key)) is None:
        return None
    if re.fullmatch(r"[0-9]{1,10}", text) and int(text) <= _HIGHEST_ID:
        return int(text)
    form.refuse(key, f"must be a whole number from 0 to {_HIGHEST_ID}")
    return None


def _passwd_path(form: Form, key: str) -> str | None:
    path = form.path(key, may_be_root=key == "home")
    if ":" in path:
        form.refuse(key, 'cannot hold ":", which parts the fields of /etc/passwd')
    return path or None
