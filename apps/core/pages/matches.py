"""A form whose row selects other things, and that says which: as it is typed, and once it is saved."""

from collections.abc import Iterable
from typing import Any

from django.contrib import messages
from django.db.models import Model
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect

from apps.core.pages.editing import EditPage
from apps.core.questions import Stake


def matched(what: str, things: Iterable[object], if_none: str) -> object:
    return Stake(what, things) or if_none


class ShowsMatches(EditPage):
    template_name = "form_with_matches.html"
    matching_fields: tuple[str, ...]  # the rest may still be wrong or empty

    def matches(self, row: Any) -> tuple[bool, list[object]]:
        """Whether it has any effect now, and sentences that say which. The row may not be saved."""
        raise NotImplementedError

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if "matches" not in request.GET:
            return super().post(request, *args, **kwargs)
        form = self.form_class(request.POST, instance=self.find_row())
        faulty = [form[name] for name in self.matching_fields if name in form.errors]
        problems = [f"{field.label}: {' '.join(map(str, field.errors))}" for field in faulty]
        has_effect, text = (False, " ".join(problems)) if problems else self._described(form.instance)
        return JsonResponse({"tone": "plain" if has_effect else "warn", "text": text})

    def saved(self, row: Model) -> HttpResponse:
        has_effect, text = self._described(row)
        level = messages.SUCCESS if has_effect else messages.WARNING
        messages.add_message(self.request, level, f"Saved the {self.noun} {row}. {text}")
        return redirect(self.back_url())

    def _described(self, row: Model) -> tuple[bool, str]:
        has_effect, sentences = self.matches(row)
        return has_effect, " ".join(str(each) for each in sentences if each)
