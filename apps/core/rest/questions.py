"""Holds a route to what its caller saw: `about` names the object, and `seen` answers a question."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from django.http import Http404
from rest_framework import exceptions, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from apps.core import questions
from apps.core.actor import Role
from apps.core.changes import writing
from apps.core.errors import Forbidden

_CHANGES = ("post", "put", "patch", "delete")


class Questioned(viewsets.ViewSet):
    """A request with neither parameter acts on whatever is there.

    The question comes by OPTIONS, with `ask=post` or `ask=delete`, so that no route can take it for the deed.
    """

    performs: Mapping[str, questions.Action] = {}  # by the view's action; `destroy` is the view's `delete_action`
    locks_itself: tuple[str, ...] = ()  # those too long for one write, which must bound what they act on
    deploying: tuple[str, ...] = ()  # those that need the right to deploy to the environment that the path names

    def subject(self) -> Any:
        return self.get_object()  # type: ignore[attr-defined]

    def warnings(self) -> list[str]:
        """What a question adds about the request's other arguments."""
        return []

    def check_permissions(self, request: Request) -> None:
        """Whoever may not even look is told what their change needs, since the viewer role would not do either."""
        try:
            super().check_permissions(request)
        except Forbidden:
            method = request.query_params.get("ask") if request.method == "OPTIONS" else str(request.method).lower()
            if method in _CHANGES and getattr(self, "role", Role.VIEWER) == Role.VIEWER:
                self._require_rights_for(self.action_map.get(method))
            raise

    def _require_rights_for(self, action: str | None) -> None:
        actor: Any = self.request.auth
        if action in self.deploying:
            actor.require_deploy(self.kwargs["name"])
        else:
            actor.require(Role.OPERATOR)

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        method, given = str(request.method).lower(), request.query_params
        if method == "options" and "ask" in given:
            self.options = self._ask  # type: ignore[method-assign]
        elif method in ("post", "delete") and method in self.action_map and given.keys() & {"about", "seen"}:
            setattr(self, method, partial(self._act, getattr(self, method)))

    def _ask(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        if (method := request.query_params["ask"]) not in {"post", "delete"} & self.action_map.keys():
            raise exceptions.ValidationError({"ask": ["Name the method that this route acts on: post or delete."]})
        self.action = self.action_map[method]
        question = questions.ask(self._performed(), [self._check()])
        return Response(question | {"stakes": [*question["stakes"], *self.warnings()]})

    def _act(self, handler: Callable[..., Response], request: Request, *args: Any, **kwargs: Any) -> Response:
        with writing():
            self._check()
            if self.action not in self.locks_itself:
                return handler(request, *args, **kwargs)
        return handler(request, *args, **kwargs)

    def _performed(self) -> questions.Action | None:
        deletion = getattr(type(self), "delete_action", None) if self.action == "destroy" else None
        return self.performs.get(self.action, deletion)

    def _check(self) -> Any:
        actor: Any = self.request.auth
        given = self.request.query_params
        if not (actor.has(Role.OPERATOR) or actor.tenant or actor.deploys):  # these two find only their own rows
            self._require_rights_for(self.action)
        if self._performed() is None:
            raise exceptions.ValidationError({"detail": "This route has no question, and takes no about or seen."})
        try:
            row = self.subject()
        except (Http404, exceptions.NotFound):
            if not given.keys() & {"about", "seen"}:
                raise
            raise questions.refusal("That is gone: it has been removed or retired since you saw it.") from None
        if "about" in given:
            questions.require_mark(self._performed(), row, given["about"])
        if "seen" in given:
            questions.require_seen(self._performed(), [row], given["seen"], actor)
        return row
