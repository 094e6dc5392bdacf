"""The one layout of every list: search, filters kept in the URL, sorting, paging, bulk actions and CSV."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.text import slugify

from apps.core import questions
from apps.core.actor import Role
from apps.core.changes import writing
from apps.core.errors import Conflict, Refusal
from apps.core.filters import SearchableFilters
from apps.core.pages.base import LivePage
from apps.core.pages.cells import Button, Labelled, cell
from apps.core.paging import KeysFirstPaginator

PAGE_SIZE = 50
_REFUSALS_SHOWN = 3
_FORMULA_STARTS = ("=", "+", "-", "@")


@dataclass(frozen=True)
class Column:
    title: str
    value: Callable[[Any], object]
    sort: str = ""  # the field to order by


@dataclass(frozen=True)
class BulkAction(Labelled):
    label: str
    apply: Callable[..., object]  # an action: (row, actor=...)
    role: str
    confirm: str = ""
    outcome: Callable[[Any], str] = lambda _: "done"  # of a row that it was applied to


@dataclass(frozen=True)
class NewLink:
    label: str
    url_name: str
    role: str


class ListPage(LivePage):
    template_name = "list.html"
    intro = ""
    queryset: QuerySet
    filters: type[SearchableFilters]
    default_filters: dict[str, str] = {}
    columns: Sequence[Column]
    bulk_actions: Sequence[BulkAction] = ()
    new: NewLink | None = None
    empty = ""
    empty_hint = ""  # says how to fill the list
    empty_command = ""
    hint_role: str = Role.ADMIN  # hint and command are kept from those who could not follow them

    def rows(self) -> QuerySet:
        return self.queryset.all()

    def buttons(self, row: Any) -> Sequence[Button]:
        return ()

    def prepare(self, rows: Sequence[Any]) -> None:
        """Fetches, for many rows at once, what their columns need."""

    @cached_property
    def filterset(self) -> SearchableFilters:
        chosen = self.request.GET.copy()
        for name, value in self.default_filters.items():
            chosen.setdefault(name, value)
        return self.filters(chosen, self.rows())

    def matching(self) -> QuerySet:
        if not self.filterset.is_valid():
            return self.rows().none()
        sort = self.request.GET.get("sort", "")
        if sort.removeprefix("-") in {column.sort for column in self.columns if column.sort}:
            return self.filterset.qs.order_by(sort, "-pk" if sort.startswith("-") else "pk")  # as an index has them
        return self.filterset.qs

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return self._export() if request.GET.get("export") == "csv" else super().get(request, *args, **kwargs)

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        """A bulk action on the ticked rows: one that is refused does not hold up the others."""
        action = next((each for each in self.bulk_actions if each.label == request.POST.get("action")), None)
        if action is None:
            raise Refusal("This list has no such action.")
        self.actor.require(action.role)
        try:
            ticked = list(self.rows().filter(pk__in=request.POST.getlist("row")))
        except (ValidationError, ValueError):
            raise Refusal("The ticked rows are not of this list.") from None
        if "ask" in request.POST:
            if not ticked:
                raise questions.refusal("The ticked rows are gone.")
            question = questions.ask(action.apply, ticked)
            return JsonResponse(question | {"stakes": [str(questions.Stake("Ticked", ticked)), *question["stakes"]]})
        if "seen" in request.POST:
            questions.require_seen(action.apply, ticked, request.POST["seen"], self.actor)
        rows, outcomes, refusals = self.rows(), Counter[str](), []
        for key in (each.pk for each in ticked):
            try:
                with writing():
                    if row := rows.filter(pk=key).first():
                        if done := questions.terms_of(action.apply).done(row):
                            raise Conflict(str(done))
                        action.apply(row, actor=self.actor)
                        outcomes[action.outcome(row)] += 1
            except ValidationError as error:
                refusals.append(Refusal(" ".join(error.messages)))
            except Refusal as refusal:
                refusals.append(refusal)
        status = refusals[0].status if refusals else 200
        return JsonResponse({"detail": f"{action.label}: {_summary(outcomes, refusals)}"}, status=status)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        page = KeysFirstPaginator(self.matching(), PAGE_SIZE).get_page(self.request.GET.get("page"))
        self.prepare(list(page))
        rows = [self._row(row) for row in page]
        offered = [action for action in self.bulk_actions if self.actor.has(action.role)]
        return super().get_context_data(
            page=page,
            rows=rows,
            has_buttons=any(row["buttons"] for row in rows),
            headings=list(self._headings()),
            choices=list(self._choices()),
            narrowed_by=list(self._other_filters()),
            filter_errors=self.filterset.errors,
            is_narrowed=any(self.request.GET.get(name, "") != self._default(name) for name in self._given_filters()),
            bulk_actions=sorted(offered, key=lambda action: action.destroys),
            new=self.new if self.new and self.actor.has(self.new.role) else None,
        )

    def _default(self, name: str) -> str:
        return self.default_filters.get(name, "")

    def _given_filters(self) -> list[str]:
        return [name for name in self.filterset.filters if name in self.request.GET]

    def _row(self, row: Model) -> dict[str, Any]:
        cells = [(column.title, cell(column.value(row))) for column in self.columns]
        buttons = [button for button in self.buttons(row) if self.actor.has(button.role)]
        return {"key": row.pk, "name": str(row), "cells": cells, "buttons": buttons}

    def _headings(self) -> Iterator[dict[str, str]]:
        current = self.request.GET.get("sort")
        for column in self.columns:
            order = {column.sort: "ascending", f"-{column.sort}": "descending"}.get(current or "none", "")
            sort = f"-{column.sort}" if order == "ascending" else column.sort
            yield {"title": column.title, "sort": sort, "order": order}

    def _choices(self) -> Iterator[dict[str, Any]]:
        for name, field in self.filterset.form.fields.items():
            if hasattr(field, "choices"):
                options = [(str(value), label) for value, label in field.choices if value]
                yield {"name": name, "label": field.label, "options": options, "chosen": self.filterset.data.get(name)}

    def _other_filters(self) -> Iterator[dict[str, Any]]:
        """Filters that have no control of their own, and came with a link."""
        for name, field in self.filterset.form.fields.items():
            if name != "q" and not hasattr(field, "choices") and (value := self.request.GET.get(name)):
                without = self.request.GET.copy()
                del without[name]
                yield {"name": name, "value": value, "without": f"?{without.urlencode()}"}

    def _export(self) -> HttpResponse:
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(column.title for column in self.columns)
        matching = self.matching().iterator(chunk_size=1000)
        while rows := list(islice(matching, 500)):
            self.prepare(rows)
            writer.writerows([_inert(cell(column.value(row)).text) for column in self.columns] for row in rows)
        disposition = f'attachment; filename="{slugify(self.title)}.csv"'
        return HttpResponse(text.getvalue(), "text/csv; charset=utf-8", headers={"Content-Disposition": disposition})


def _summary(outcomes: Counter[str], refusals: list[Refusal]) -> str:
    counts = [*outcomes.items(), *([("refused", len(refusals))] if refusals else [])] or [("done", 0)]
    reasons = list(dict.fromkeys(map(str, refusals)))[:_REFUSALS_SHOWN]
    return " ".join([", ".join(f"{outcome} for {count}" for outcome, count in counts) + ".", *reasons])


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + text if text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r")) else text
