"""Filters that the console's lists and the API share."""

import re
from datetime import datetime
from typing import Any

import django_filters
from django import forms
from django.db import connection
from django.db.models import Field, Func, JSONField, Q, QuerySet, TextField, Transform, Value
from django.db.models.lookups import IContains

from apps.core.models import AuditEntry
from apps.core.periods import SINCE_HELP, UNTIL_HELP, MomentField, PeriodForm, within

FEW_MATCHES = 1000


class _ContainsAscii(IContains):
    """For PostgreSQL, which folds case twice as fast when it need not ask the locale."""

    def process_lhs(self, compiler: Any, connection: Any, lhs: Any = None) -> Any:
        column, parameters = compiler.compile(self.lhs)
        return f'UPPER(({column})::text COLLATE "C")', list(parameters)

    def get_rhs_op(self, connection: Any, rhs: str) -> str:
        return f'LIKE UPPER({rhs} COLLATE "C")'


Field.register_lookup(_ContainsAscii, "contains_ascii")


@JSONField.register_lookup
class _AsShown(Transform):
    """Labels as pages show them, `key=value`, a line each. The JSON has quotes and escapes that nobody would type."""

    lookup_name = "as_shown"
    template = "(SELECT string_agg(key || '=' || value, chr(10)) FROM jsonb_each_text(%(expressions)s))"
    output_field = TextField()

    def as_sqlite(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        template = "(SELECT group_concat(key || '=' || value, char(10)) FROM json_each(%(expressions)s))"
        return self.as_sql(compiler, connection, template=template, **extra)


def containing(word: str, field: str) -> Q:
    """In either case. Beyond ASCII both are spelt out, since SQLite folds none, and PostgreSQL as its locale does."""
    if not word.isascii():
        cases = ("|".join(map(re.escape, sorted({each, each.lower(), each.upper()}))) for each in word)
        return Q((f"{field}__regex", "".join(f"(?:{each})" for each in cases)))
    lookup = "contains_ascii" if connection.vendor == "postgresql" else "icontains"
    return Q((f"{field}__{lookup}", word))


def _holding(word: str, field: str, model: Any) -> Q:
    """A host has many rows, so its name is read once, and not in each of them."""
    if field != "host__name":
        return containing(word, field)
    hosts = model._meta.get_field("host").related_model.objects
    return Q(host__in=hosts.filter(containing(word, "name")))


class SearchableFilters(django_filters.FilterSet):
    """`q` finds the rows in which every word occurs in one of `search_fields`."""

    search_fields: tuple[str, ...] = ()
    q = django_filters.CharFilter(method="search", label="Search", max_length=200)

    def search(self, rows: QuerySet, _name: str, text: str) -> QuerySet:
        for word in text.split():
            rows = rows.filter(Q(*(_holding(word, field, rows.model) for field in self.search_fields), _connector=Q.OR))
        return rows

    def filter_queryset(self, queryset: QuerySet) -> Any:
        """`search_fields` are read in every row. If few match, their keys spare the count and the page that work."""
        rows = super().filter_queryset(queryset)
        if not (self.search_fields and self.form.cleaned_data.get("q")):
            return rows
        keys = list(rows.order_by().values_list("pk", flat=True)[: FEW_MATCHES + 1])
        if len(keys) > FEW_MATCHES:
            return rows
        found = queryset.filter(pk__in=keys)
        return found.order_by(*rows.query.order_by) if rows.query.order_by else found  # a filter may have set one


def searching(*fields: str) -> type[SearchableFilters]:
    """For a list that needs no filter but the search."""
    return type("Search", (SearchableFilters,), {"search_fields": fields})


class _Moment(django_filters.CharFilter):
    field_class = MomentField


class HistoryFilters(SearchableFilters):
    """`since` and `until` bound `time_field`. The list is then in that order too, so that one index serves both."""

    time_field: str
    since = _Moment(method="bound", help_text=SINCE_HELP)
    until = _Moment(method="bound", help_text=UNTIL_HELP)

    def get_form_class(self) -> Any:
        return type("Form", (super().get_form_class(), PeriodForm), {})

    def bound(self, rows: QuerySet, end: str, moment: datetime) -> QuerySet:
        return rows.filter(within(self.time_field, **{end: moment})).order_by(f"-{self.time_field}", "-pk")


class TextAtKey(Func):
    """A JSON object's text under a key. Django's own transform takes a key of digits for a list's index."""

    template = "(%(expressions)s)"
    arg_joiner = " ->> "
    output_field = TextField()

    def __init__(self, field: str, key: str) -> None:
        super().__init__(field, Value(key))
        self.key = key

    def as_sqlite(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        column, parameters = compiler.compile(self.source_expressions[0])
        return f"(SELECT value FROM json_each({column}) WHERE key = %s)", (*parameters, self.key)


class AnyOfField(forms.MultipleChoiceField):
    def to_python(self, value: Any) -> list[str]:
        return [each for each in super().to_python(value) or () if each]


class AnyOf(django_filters.MultipleChoiceFilter):
    """One of some fixed values. Repeating the parameter means "or", and an empty one means "any"."""

    field_class = AnyOfField

    def __init__(self, choices: Any, **options: Any) -> None:
        super().__init__(choices=choices, distinct=False, **options)


class AuditFilters(HistoryFilters):
    time_field = "at"
    search_fields = ("actor", "action", "target", "host")
    actor_kind = AnyOf([(kind, kind.title()) for kind in ("user", "token", "agent", "system")], label="By")

    class Meta:
        model = AuditEntry
        fields = ["actor", "action", "host"]
