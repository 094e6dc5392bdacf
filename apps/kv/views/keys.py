"""Browsing keys. A value is on its key's own page, for an admin, and in no list."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from django.db.models import QuerySet
from django.urls import reverse
from django.utils.http import urlencode

from apps.core.actor import Role
from apps.core.filters import searching
from apps.core.pages.base import LivePage
from apps.core.pages.cells import Button, Link, Phrase, page_button
from apps.core.pages.lists import Column, ListPage
from apps.kv import values
from apps.kv.folders import Folder, find_key, id_of, key_url
from apps.kv.models import Key, Session
from apps.kv.views.locks import delays_now, end_button, host_cells, session_link

MOST_TEXT_SHOWN = 32 * 1024
MOST_BYTES_SHOWN = 256


def _delete_button(key: Key, label: str) -> Button:
    url = reverse("api:key-detail", args=[id_of(key.name)])
    return Button(label, url, Role.ADMIN, f"Delete the key {key}?", "delete").about(key.modify_index)


def _delete_folder_button(folder: Folder, label: str) -> Button:
    url = reverse("api:key-folder-detail", args=[folder.pk])
    return Button(label, url, Role.ADMIN, f"Delete {folder} and all that is in it?", "delete").about(folder.pk)


def _edit_button(key: Key) -> Button:
    return Button("Edit", reverse("key-edit", args=[id_of(key.name)]), Role.ADMIN, method="get")


def _kind(row: Any) -> str:
    if not row.inner:
        return "held lock" if row.session else "key"
    keys, held, _ = row.contents
    return f"folder of {keys:,} key{'s' * (keys != 1)}" + (f", {held:,} held" if held else "")


class KeyList(ListPage):
    """One folder. A search looks through all that is beneath it."""

    template_name = "kv/keys.html"
    title = "Keys"
    section = "keys"
    intro = "The key-value store of Consul's API."
    filters = searching("name")
    columns = [
        Column("Name", lambda row: row.link, "name"),
        Column("Kind", _kind),
        Column("Changed", lambda row: row.contents.modified_at if row.inner else row.modified_at),
        Column("By", lambda row: Phrase("" if row.inner else row.modified_by)),
    ]
    empty = "No keys yet."
    empty_hint = "Press New key, or copy them from a Consul:"
    empty_command = "trimtab import-consul --address http://127.0.0.1:8500 --plan"

    @cached_property
    def folder(self) -> Folder:
        return Folder.find(self.kwargs["id"]) if self.kwargs else Folder()

    @property
    def is_search(self) -> bool:
        return bool(self.request.GET.get("q", "").strip())

    def rows(self) -> QuerySet:
        return self.folder.keys() if self.is_search else self.folder.entries()

    def prepare(self, rows: Sequence[Any]) -> None:
        inner = {} if self.is_search else {row: each for row in rows if (each := self.folder.inner_folder(row.name))}
        contents = self.folder.contents_of(inner.values())
        for row in rows:
            folder = inner.get(row)
            row.contents = folder and contents.get(folder.prefix)
            row.inner = row.contents and folder  # it may have been emptied this moment
            name, url = (row.inner.prefix, row.inner.url) if row.inner else (row.name, key_url(row.name))
            row.link = Link(name.removeprefix(self.folder.prefix) or "(the folder's own key)", url, wide=True)

    def buttons(self, row: Any) -> list[Button]:
        if row.inner:
            return [] if row.contents.held else [_delete_folder_button(row.inner, "Delete")]
        return [] if row.session else [_edit_button(row), _delete_button(row, "Delete")]

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        folder = self.folder
        self.title = folder.prefix or self.title
        new_url = reverse("key-new") + (f"?{urlencode({'name': folder.prefix})}" if folder.prefix else "")
        offered = [Button("New key", new_url, Role.ADMIN, method="get")]
        offered += [_delete_folder_button(folder, "Delete folder")] if folder.prefix else []
        return super().get_context_data() | {"offered": offered, "trail": list(folder.trail())}


class KeyPage(LivePage):
    template_name = "kv/key.html"
    section = "keys"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        key = find_key(kwargs["id"])
        self.title = key.name
        folder, holder = Folder.around(key.name), Session.objects.filter(pk=key.session).first()
        return super().get_context_data(
            key=key,
            trail=list(folder.trail()),
            leaf=key.name.removeprefix(folder.prefix),
            holder=holder and {"session": session_link(holder), "host": host_cells([holder])[holder.pk]},
            delays=delays_now(key.name),
            offered=[end_button(holder)] if holder else [_edit_button(key), _delete_button(key, "Delete key")],
            value=self._value(key.entry.value, key.name) if self.actor.has(Role.ADMIN) else None,
        )

    def _value(self, value: bytes, name: str) -> dict[str, Any]:
        text = values.as_text(value)
        return {
            "size": len(value),
            "is_text": text is not None,
            "shown": values.in_hex(value[:MOST_BYTES_SHOWN]) if text is None else text[:MOST_TEXT_SHOWN],
            "is_cut": len(value) > MOST_BYTES_SHOWN if text is None else len(text) > MOST_TEXT_SHOWN,
            "download": [page_button("Download", reverse("api:key-value", args=[id_of(name)]))],
        }
