"""Pages of lists that may have millions of rows."""

from typing import Any

from django.core.paginator import Page, Paginator
from django.db.models import QuerySet

from apps.core.models import History

LAST = "last"
MOST_COUNTED = 10_000  # rows of history, beyond the pages before the one that is asked for


class KeysFirstPaginator(Paginator):
    """Finds a page's keys first and from the nearer end, so that skipped rows are neither joined nor read whole."""

    is_counted = True  # if not, there are more rows than `count`

    def validate_number(self, number: Any) -> int:
        if number == LAST:
            return self.num_pages
        rows = self.object_list
        if "count" not in vars(self) and isinstance(rows, QuerySet) and issubclass(rows.model, History):
            most = MOST_COUNTED + self.per_page * _pages_before(number)
            found = rows.order_by().values("pk")[: most + 1].count()
            self.count, self.is_counted = min(found, most), found <= most
        return super().validate_number(number)

    def get_page(self, number: Any) -> Page:
        """For a number below 1 Django gives the last page, which a list that is not counted does not know."""
        return self.page(LAST) if number == LAST else super().get_page(_pages_before(number) + 1)

    def page(self, number: Any) -> Page:
        page, rows = super().page(number), self.object_list
        if not self.count:
            page.object_list = []  # a search that found nothing has read every row once already
        elif isinstance(rows, QuerySet) and not rows.query.group_by:
            order = [*(rows.query.order_by or rows.model._meta.ordering)]
            if not {"pk", "-pk", "id", "-id"}.intersection(order):
                order.append("pk")  # or the two ends could disagree on ties
            rows, start, end = rows.order_by(*order), page.start_index() - 1, page.end_index()
            keys = self._keys(rows.values_list("pk", flat=True), start, end, is_by_number=number != LAST)
            page.object_list = rows.filter(pk__in=keys)  # given a subquery, PostgreSQL would search again
        return page

    def _keys(self, keys: QuerySet, start: int, end: int, is_by_number: bool) -> list[Any]:
        if self.is_counted and start >= self.count / 2:
            found = list(keys.reverse()[self.count - end : self.count - start])
            # If the far end has moved, a reader of every page would miss a row.
            if not is_by_number or keys.count() == self.count:
                return found
        found = list(keys[start : start + self.per_page + 1])
        if start + len(found) > self.count:  # a row that came since the count must push no other out of the list
            self.count = start + len(found)
            del self.num_pages
        return found[: self.per_page]


def _pages_before(number: Any) -> int:
    try:
        return min(max(int(number) - 1, 0), 2**32)  # a database refuses a limit beyond 64 bits
    except (TypeError, ValueError):
        return 0
