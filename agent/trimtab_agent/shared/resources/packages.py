"""The type package."""

import re
from typing import Self

from trimtab_agent.shared.manifest.form import Form
from trimtab_agent.shared.resources.base import COMMON_KEYS, Base, Common

# apt reads a closing "-" as "remove", and both tools read these endings as a file.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]*(?<!-)(?<!\.deb)(?<!\.rpm)(:[a-z0-9-]*[a-z0-9])?")
_VERSION = re.compile(r"[0-9][A-Za-z0-9._+~^:-]*(\*|(?<!-))")
_TIMEOUT = 900.0


class Package(Base, frozen=True, kw_only=True, tag="package"):
    version: str = ""  # empty for any; a closing "*" stands for any rest
    timeout: float = _TIMEOUT  # for the package lock, and for each call of the tool

    provider = "package"
    shown_keys = COMMON_KEYS | {"name", "version", "timeout"}
    runs_code = True

    @property
    def declared(self) -> dict[str, object]:
        return {"version": self.version} if self.version else {}

    @classmethod
    def read(cls, form: Form, common: Common) -> Self:
        form.require("name")
        name, version = form.name("name"), form.name("version")
        if name and not _NAME.fullmatch(name):
            form.refuse("name", "must be one package's name; give each its own resource, and a version under version")
        if version and common["absent"]:
            form.refuse("version", 'cannot be used with "ensure: absent", which removes any version; drop it')
        elif version == "latest":
            form.refuse("version", "cannot be latest, as upgrades would then bypass rollouts; name one, or drop it")
        elif version and not _VERSION.fullmatch(version):
            form.refuse("version", 'must be one version, such as 1.22.1-9, or its beginning and "*", such as "1.22.*"')
        timeout = form.timeout() if "timeout" in form.values else _TIMEOUT
        return cls(path=name, version=version, timeout=timeout, **common)
