"""Pages of lists that may have millions of rows."""

from typing import Any

from django.core.paginator import Page, Paginator
from django.db.models import QuerySet


class KeysFirstPaginator(Paginator):
    """Finds a page's keys first and from the nearer end, so that skipped rows are neither joined nor read whole."""

    def page(self, number: Any) -> Page:
        page, rows = super().page(number), self.object_list
        if not self.count:
            page.object_list = []  # a search that found nothing has read every row once already
        elif isinstance(rows, QuerySet) and not rows.query.group_by:
            order = [*(rows.query.order_by or rows.model._meta.ordering)]
            if not {"pk", "-pk", "id", "-id"}.intersection(order):
                order.append("pk")  # or the two ends could disagree on ties
            rows, start, end = rows.order_by(*order), page.start_index() - 1, page.end_index()
            keys = self._keys(rows.values_list("pk", flat=True), start, end)
            page.object_list = rows.filter(pk__in=keys)  # given a subquery, PostgreSQL would search again
        return page

    def _keys(self, keys: QuerySet, start: int, end: int) -> list[Any]:
        if start >= self.count / 2:
            found = list(keys.reverse()[self.count - end : self.count - start])
            if keys.count() == self.count:  # or the far end has moved, and a reader of every page would miss a row
                return found
        return list(keys[start:end])
