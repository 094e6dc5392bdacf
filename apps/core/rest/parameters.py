"""A list refuses a query parameter that it would ignore, since its answer would look like that to the question."""

from collections.abc import Mapping
from typing import Any

from django.forms import Form
from django.http import QueryDict
from django_filters import MultipleChoiceFilter
from drf_spectacular.utils import OpenApiParameter
from rest_framework.exceptions import ValidationError
from rest_framework.settings import api_settings

from apps.core.periods import SINCE_HELP, UNTIL_HELP
from trimtab_agent.shared.text import quoted

PERIOD = [
    OpenApiParameter("since", str, description=SINCE_HELP),
    OpenApiParameter("until", str, description=UNTIL_HELP),
]


def list_parameters(view: Any) -> dict[str, bool]:
    """Each name, and whether it may be repeated."""
    known = {each.name: bool(each.many) for each in view.own_parameters.get(view.action, ())}
    if view.action == "list" and view.filter_backends:  # an action's list is of other rows than the filters are for
        filters = view.filterset_class.base_filters if getattr(view, "filterset_class", None) else {}
        known = {name: isinstance(each, MultipleChoiceFilter) for name, each in filters.items()}
        if getattr(view, "ordering_fields", None):
            known[api_settings.ORDERING_PARAM] = False
    return known | dict.fromkeys((view.paginator.page_query_param, view.paginator.page_size_query_param), False)


def cleaned(form: Form) -> dict[str, Any]:
    if not form.is_valid():
        raise ValidationError({name: [str(each) for each in errors] for name, errors in form.errors.items()})
    return form.cleaned_data


def check_parameters(given: QueryDict, known: Mapping[str, bool]) -> None:
    problems = {}
    for name, values in given.lists():
        if name not in known and name != api_settings.URL_FORMAT_OVERRIDE:  # the framework has checked that one
            problems[name] = [f"Unknown parameter {quoted(name)}. Use: {', '.join(sorted(known))}."]
        elif len(set(values)) > 1 and not known.get(name):
            problems[name] = ["Give this parameter only once."]
    if problems:
        raise ValidationError(problems)
