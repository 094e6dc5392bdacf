import django_filters
from django.db.models import QuerySet

from apps.core.filters import SearchableFilters
from apps.kv.folders import HELD
from apps.kv.models.keys import KeyQuerySet


class LockFilters(SearchableFilters):
    search_fields = ("name",)
    session = django_filters.CharFilter(help_text="The ID of the session that holds it.")


class KeyFilters(LockFilters):
    prefix = django_filters.CharFilter(method="under", strip=False, help_text="What the name begins with.")
    held = django_filters.BooleanFilter(method="is_held", help_text="Whether a session holds it as a lock.")

    def under(self, rows: KeyQuerySet, _name: str, prefix: str) -> QuerySet:
        return rows.under(prefix)

    def is_held(self, rows: KeyQuerySet, _name: str, held: bool) -> QuerySet:
        return rows.filter(HELD if held else ~HELD)


class SessionFilters(SearchableFilters):
    search_fields = ("id", "name", "node")
    host = django_filters.CharFilter(method="on_host")

    def on_host(self, rows: QuerySet, _name: str, host: str) -> QuerySet:
        return rows.filter(node_key=host.lower())
