"""Changes to many rows, kept until they can be written in a statement or two for each table."""

from collections import defaultdict

from django.db.models import Model


class Unsaved:
    """Within `writing`, since a row is written whole, as it was read."""

    def __init__(self, *models: type[Model]) -> None:
        """A model comes after those that it refers to."""
        self._saved: dict[type[Model], dict[int, Model]] = {model: {} for model in models}
        self._deleted: dict[type[Model], list[object]] = defaultdict(list)

    def save(self, row: Model) -> None:
        self._saved[type(row)][id(row)] = row  # a new row has no key yet

    def delete(self, row: Model) -> None:
        self._deleted[type(row)].append(row.pk)

    def write(self) -> None:
        for model, keys in self._deleted.items():
            model._default_manager.filter(pk__in=keys).delete()
        for model, saved in self._saved.items():
            if rows := list(saved.values()):
                fields = [field.name for field in model._meta.concrete_fields if not field.primary_key]
                model._default_manager.bulk_create(
                    rows, update_conflicts=True, unique_fields=["pk"], update_fields=fields
                )
