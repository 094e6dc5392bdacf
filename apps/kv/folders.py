"""Keys as people browse them. A folder is only what some names begin with, up to a slash."""

import base64
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Case, Count, F, Max, Min, Q, TextField, Value, When
from django.db.models.functions import Left, StrIndex, Substr
from django.http import Http404
from django.shortcuts import get_object_or_404
from django.urls import reverse

from apps.kv.models.keys import Key, KeyQuerySet
from trimtab_agent.shared.text import is_storable

HELD = Q(session__gt="")


def id_of(name: str) -> str:
    """For URLs. A name may hold `..` or `//`, which browsers and proxies would resolve."""
    return base64.urlsafe_b64encode(name.encode()).decode().rstrip("=")


def name_of(id: str) -> str:
    try:
        name = base64.urlsafe_b64decode(id + "==").decode()
    except ValueError:
        name = ""
    if not name or id_of(name) != id or not is_storable(name):
        raise Http404("An ID is the name in URL-safe base64, with no padding.")
    return name


def names_only() -> KeyQuerySet:
    return Key.objects.existing().defer("value")


def find_key(id: str) -> Key:
    return get_object_or_404(Key.objects.existing(), name=name_of(id))


def key_url(name: str) -> str:
    return reverse("key", args=[id_of(name)])


class Contents(NamedTuple):
    keys: int
    held: int
    modified_at: datetime


@dataclass(frozen=True)
class Folder:
    prefix: str = ""  # empty at the top, and otherwise ends in a slash

    @classmethod
    def find(cls, id: str) -> "Folder":
        folder = cls(name_of(id))
        if not (folder.prefix.endswith("/") and folder.keys().exists()):
            raise Http404("No key is in such a folder.")
        return folder

    @classmethod
    def around(cls, name: str) -> "Folder":
        return cls(name[: name.rfind("/") + 1])

    def __str__(self) -> str:
        return self.prefix

    @property
    def pk(self) -> str:
        return id_of(self.prefix)

    @property
    def url(self) -> str:
        return reverse("key-folder", args=[self.pk]) if self.prefix else reverse("keys")

    def trail(self) -> Iterator[tuple[str, str]]:
        """The name and address of each folder from the top down to this one."""
        prefix = ""
        for part in self.prefix.split("/")[:-1]:
            prefix += f"{part}/"
            yield f"{part}/", Folder(prefix).url

    def keys(self) -> KeyQuerySet:
        """At any depth."""
        return names_only().under(self.prefix)

    def inner_folder(self, name: str) -> "Folder | None":
        """The one directly in this that holds the key, if the key is not directly in this itself."""
        slash = name.find("/", len(self.prefix))
        return Folder(name[: slash + 1]) if slash >= 0 else None

    def entries(self) -> KeyQuerySet:
        """Its own keys, and the first key of each folder in it."""
        firsts = self._by_entry().values("entry_name").annotate(first=Min("name")).values("first")
        return self.keys().filter(name__in=firsts)

    def contents_of(self, inner: Collection["Folder"]) -> dict[str, Contents]:
        chosen = self._by_entry().filter(entry_name__in=[each.prefix for each in inner]).values_list("entry_name")
        totals = chosen.annotate(keys=Count("name"), held=Count("name", filter=HELD), last=Max("modified_at"))
        return {prefix: Contents(*figures) for prefix, *figures in totals}

    def _by_entry(self) -> Any:
        """Each key with its `entry_name`: its own name, or that of the folder in this one that holds it."""
        start = len(self.prefix)
        with_slash = self.keys().order_by().alias(slash=StrIndex(Substr("name", start + 1), Value("/")))
        folder = Left("name", F("slash") + start, output_field=TextField())
        return with_slash.annotate(
            entry_name=Case(When(slash=0, then="name"), default=folder, output_field=TextField())
        )
