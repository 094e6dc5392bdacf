"""A timeline as a list of the API, and as a page. A subclass says whose it is."""

from typing import Any, cast

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from apps.core.filters import AnyOfField
from apps.core.pages.base import LivePage
from apps.core.pages.lists import PAGE_SIZE
from apps.core.paging import KeysFirstPaginator
from apps.core.periods import PeriodForm
from apps.core.rest.parameters import PERIOD, cleaned
from apps.core.rest.views import Listable
from apps.core.timeline.entries import EntryKind, Subject
from apps.core.timeline.merging import Timeline

_PARAMETERS = [*PERIOD, OpenApiParameter("kind", str, enum=EntryKind.values, many=True, explode=True)]


class TimelineForm(PeriodForm):
    kind = AnyOfField(choices=EntryKind.choices, required=False)


class EntrySerializer(serializers.Serializer):
    at = serializers.DateTimeField()
    kind = serializers.CharField(help_text=f"One of: {', '.join(EntryKind.values)}.")
    host = serializers.CharField(help_text="Empty for what was done to its whole environment.")
    text = serializers.CharField(help_text="One line, for people.")
    url = serializers.CharField(help_text="The path of the console's page with the rest.")
    status = serializers.CharField(help_text="Such as failed, critical or resolved. It may be empty.")


class TimelineViewSet(Listable):
    serializer_class = EntrySerializer
    filter_backends = []
    own_parameters = {"list": _PARAMETERS}

    def whose(self) -> Subject:
        raise NotImplementedError

    @extend_schema(parameters=_PARAMETERS)
    def list(self, request: Request, **kwargs: Any) -> Response:
        timeline = Timeline(self.whose(), **cleaned(TimelineForm(request.query_params)))
        return self.get_paginated_response(EntrySerializer(self.paginate_queryset(timeline), many=True).data)


class TimelinePage(LivePage):
    template_name = "timeline/page.html"

    def whose(self) -> tuple[Subject, Any]:
        """And the row whose page this one belongs to."""
        raise NotImplementedError

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        (subject, owner), form = self.whose(), TimelineForm(self.request.GET)
        self.title = f"Timeline of {owner}"
        entries = cast(Any, Timeline(subject, **form.cleaned_data)) if form.is_valid() else []
        return super().get_context_data(
            owner=owner,
            host=subject.hosts[0],
            page=KeysFirstPaginator(entries, PAGE_SIZE).get_page(self.request.GET.get("page")),
            kinds=EntryKind.choices,
            filter_errors=form.errors,
            is_narrowed=bool(form.errors) or any(form.cleaned_data.values()),
        )
