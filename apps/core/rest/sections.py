"""What an app lets a file of settings hold. It lists its sections as `SECTIONS`, in its `settings_sections`."""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar, cast

from django.db.models import QuerySet
from rest_framework import serializers
from rest_framework.request import Request

from apps.core import questions
from apps.core.actor import Actor
from apps.core.rest.views import Editable

Values = dict[str, Any]
UNUSABLE = "\0"  # stands for a secret that is held, but must be entered again. No given one equals it


class Section:
    """One kind of object. Its keys, rules and actions are those of its REST route."""

    key: ClassVar[str]
    viewset: ClassVar[type[Editable]]
    queryset: ClassVar[QuerySet]
    named_by: ClassVar[tuple[str, ...]] = ("name",)
    permanent: ClassVar[tuple[str, ...]] = ()  # names that are never pruned
    is_single: ClassVar[bool] = False  # one mapping with no name, in place of a list
    ordered_by: ClassVar[str] = ""  # the key that gives its items an order. They may then share a name
    rests_on: ClassVar[str] = ""  # a section whose changes can alter this one's stored values
    secrets: ClassVar[Mapping[str, Callable[[Any], str]]] = {}  # by key: what reads the stored one
    generated: ClassVar[tuple[str, ...]] = ()  # secrets that the server makes if none is given
    free_form: ClassVar[tuple[str, ...]] = ()  # keys that hold any JSON, whose values no plan shows
    holds_passwords: ClassVar[bool] = False  # in those keys, since they have no other place
    mentions: ClassVar[Mapping[str, str]] = {}  # by key: the section whose names it lists, though they need not exist

    def __init__(self, request: Request) -> None:
        self.request, self.actor = request, cast(Actor, request.auth)

    @cached_property
    def fields(self) -> dict[str, serializers.Field]:
        """By the keys that a file may give."""
        every = self._serializer().fields
        return {
            key: field
            for key, field in every.items()
            if key in self.secrets or not (field.read_only or field.write_only)
        }

    @cached_property
    def defaults(self) -> Values:
        return self.values_of(self.queryset.model())

    def values_of(self, row: Any) -> Values:
        """With its secrets, each of which is empty if it has none."""
        shown = self._reader.to_representation(row)
        return {key: self.secrets[key](row) if key in self.secrets else shown[key] for key in self.fields}

    def exported(self, values: Values) -> Values:
        return values

    def normalised(self, values: Values) -> Values:
        """A file's values, where the API takes them in more than one form."""
        return values

    def name_of(self, values: Values) -> str:
        """Empty if the values give none."""
        given = {key: values[key] for key in self.named_by if values.get(key) not in (None, "")}
        return " ".join(f"{key} {name}" if len(self.named_by) > 1 else str(name) for key, name in given.items())

    def names_of(self, items: Iterable[Values]) -> Iterator[str]:
        times = Counter[str]()
        for name in map(self.name_of, items):
            times[name] += 1
            yield f"{name} ({times[name]})" if self.ordered_by and name and times[name] > 1 else name

    def label(self, name: str) -> str:
        return f"{self.key}/{name[:300]}" if name else self.key

    def rows(self) -> list[Any]:
        return list(self.queryset.all())

    def stored(self) -> dict[str, tuple[Any, Values]]:
        """By name, in an order that no database's collation decides."""
        found = [(row, self.values_of(row)) for row in self.rows()]
        named = dict(zip(self.names_of(values for _, values in found), found, strict=True))
        return named if self.ordered_by else {name: named[name] for name in sorted(named)}

    def save(self, row: Any, values: Values) -> Values:
        """As a PATCH does or, with no row, a POST. Returns all its values as they are stored then."""
        row = row and self.queryset.get(pk=row.pk)  # a poll may have written to it since it was read
        serializer = self._serializer(row, data=values, partial=row is not None)
        serializer.selectors = tuple(values)  # a merge patch could not say null
        serializer.is_valid(raise_exception=True)
        row = row or self.queryset.model()
        self.viewset(request=self.request).save_row(serializer, row)
        return self.values_of(self.queryset.get(pk=row.pk))

    def delete(self, row: Any) -> None:
        self.viewset(request=self.request).perform_destroy(row)

    def stakes_of_deleting(self, rows: list[Any]) -> list[str]:
        return questions.ask(self.viewset.delete_action, rows)["stakes"]

    def stakes_of_changing(self, row: Any, keys: Collection[str]) -> list[str]:
        return []

    def during_apply(self, stakes: list[str]) -> contextlib.AbstractContextManager[object]:
        """Surrounds the changes of all sections, and may add to their stakes."""
        return contextlib.nullcontext()

    @cached_property
    def _reader(self) -> serializers.Serializer:
        reader = self._serializer()
        for key in [key for key in reader.fields if key in self.secrets or key not in self.fields]:
            del reader.fields[key]  # a read-only one may cost queries
        return reader

    def _serializer(self, *row: Any, **options: Any) -> Any:
        return cast(Any, self.viewset.serializer_class)(*row, context={"request": self.request}, **options)
