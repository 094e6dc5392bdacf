"""Plain SQL, for the reads that each report, run or request makes. The ORM builds them slower than they run."""

from collections.abc import Collection
from typing import Any, TypeVar

from django.db import connection
from django.db.models import Model

Row = TypeVar("Row", bound=Model)


def select(model: type[Row], where: str, *parameters: Any) -> list[Row]:
    return list(model._default_manager.raw(f"SELECT * FROM {model._meta.db_table} WHERE {where}", parameters))


def select_in(model: type[Row], column: str, keys: Collection[object]) -> list[Row]:
    return select(model, f"{column} IN {one_of(keys)}", *keys) if keys else []


def fetch(sql: str, *parameters: Any) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        return cursor.execute(sql, parameters).fetchall()


def one_of(values: Collection[object]) -> str:
    """The placeholders for `IN`."""
    return f"({', '.join(['%s'] * len(values)) or 'NULL'})"
