"""What every resource type has."""

from typing import Any, ClassVar

import msgspec

COMMON_KEYS = frozenset({"type", "ensure", "requires", "sensitive"})
Common = dict[str, Any]  # the arguments that every resource takes


class Base(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="type"):
    path: str  # what it is known by within its type: a path, or for a type that has none, a name
    origin: str = ""  # such as "site.yaml:12"
    absent: bool = False
    requires: tuple[str, ...] = ()  # keys of earlier resources
    sensitive: bool = False

    provider: ClassVar[str]  # the module of config/resources whose `apply` brings it about
    shown_keys: ClassVar[frozenset[str]]  # in a manifest: which thing it is, and whose. `sensitive` hides the rest.
    secret_keys: ClassVar[tuple[str, ...] | None] = ()  # the rest, or None if it takes any key
    secret_property: ClassVar[str] = ""  # where a later run could read a secret back from the host
    main_property: ClassVar[str] = "ensure"  # what an event names if nothing was compared
    runs_code: ClassVar[bool] = False  # so a change to it may change anything on the host
    outlasts_catalog: ClassVar[bool] = True  # it is still there once no catalog declares it
    leftover_message: ClassVar[str] = ""  # after an abandoned revision; empty to list the changed properties

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def key(self) -> str:
        return f"{self.type}:{self.path}"

    @property
    def triggers(self) -> tuple[str, ...]:
        """The keys in `on_change`, for a type that has that field."""
        return getattr(self, "on_change", ())
