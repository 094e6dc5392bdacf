"""Makes or changes one key, and only as its author saw it."""

from functools import cached_property
from typing import Any

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from apps.core.actor import Role
from apps.core.changes import writing
from apps.core.errors import Conflict, Refusal
from apps.core.pages.base import Page
from apps.core.pages.editing import show_on
from apps.kv import actions, values
from apps.kv.folders import Folder, find_key, key_url, name_of
from apps.kv.forms import KeyForm
from apps.kv.models import Key


class KeyEditPage(Page):
    template_name = "kv/key_form.html"
    section = "keys"
    role = Role.ADMIN
    intro = "Programs that watch it see the change at once."

    @cached_property
    def row(self) -> str:
        return name_of(self.kwargs["id"]) if self.kwargs else ""

    @property
    def title(self) -> str:  # type: ignore[override]
        return "Edit key" if self.kwargs else "New key"

    def back_url(self) -> str:
        if self.kwargs:
            return key_url(self.row)
        folder = Folder.around(self.request.GET.get("name", ""))
        return (folder if folder.keys().exists() else Folder()).url

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        if "form" in kwargs:
            return super().get_context_data(**kwargs)
        key = find_key(self.kwargs["id"]) if self.kwargs else None
        return super().get_context_data(form=KeyForm(key=key, initial={"name": self.request.GET.get("name", "")}))

    def post(self, request: HttpRequest, **kwargs: Any) -> HttpResponse:
        typed, theirs, status = request.POST.copy(), None, 400
        form = None
        try:
            with writing():
                key = Key.objects.existing().filter(name=self.row).first() if self.kwargs else None
                is_stale = bool(self.kwargs) and typed.get("index") != str(key.modify_index if key else 0)
                form = KeyForm(typed, request.FILES, key=key, is_named=bool(self.kwargs))
                if form.is_valid() and not is_stale:
                    return self._save(form, key)
                if is_stale:
                    typed["index"] = str(key.modify_index if key else 0)
                    theirs = key and values.as_text(key.entry.value)
                    raise Conflict(_what_happened(key))
        except (ValidationError, Refusal) as error:
            if form is None:
                raise
            show_on(form, error)
            status = getattr(error, "status", status)
        if "file" in request.FILES:  # or saving again would store the text in its place
            form.add_error("file", "Choose the file again.")
        return self.render_to_response(self.get_context_data(form=form, theirs=theirs), status=status)

    def _save(self, form: KeyForm, key: Key | None) -> HttpResponse:
        value, flags = form.new_value(), form.cleaned_data["flags"]
        if key:
            actions.update_key(key, value, flags, actor=self.actor)
        else:
            key = actions.create_key(self.row or form.cleaned_data["name"], value, flags, actor=self.actor)
        messages.success(self.request, "Saved the key.")
        return redirect(key_url(key.name))


def _what_happened(key: Key | None) -> str:
    if key is None:
        return "Nothing was saved: this key has been deleted since you opened it. Save again to make it anew."
    return (
        f"Nothing was saved: {key.modified_by} has written this key since you opened it, and its flags are "
        f"{key.flags}. The form has what you typed. Save again to replace theirs."
    )
