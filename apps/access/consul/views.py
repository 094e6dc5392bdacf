from collections.abc import Callable
from typing import Any, ClassVar

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase, JsonResponse
from django.utils import timezone
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.csrf import csrf_exempt

from apps.access import actions, usage
from apps.access.consul import bodies, shapes
from apps.access.consul.bodies import Row
from apps.access.grants import Entry
from apps.access.lookup import find_token, refusal_of
from apps.access.models import AclRole, Policy, Token
from apps.core.actor import Role
from apps.core.changes import current_index, writing
from apps.core.errors import Forbidden, Refusal
from trimtab_agent.shared.acl import Rights
from trimtab_agent.shared.consul_reads import read_headers
from trimtab_agent.shared.credentials import ANONYMOUS_SECRET, consul_secret, digest_of
from trimtab_agent.shared.datacenter import require_datacenter
from trimtab_agent.shared.documents import decode, parse_json
from trimtab_agent.shared.fields import Fields
from trimtab_agent.shared.tree import BadInput
from trimtab_agent.shared.unsupported import refuse_parameters, unsupported_parameter

_CONSUL_NAME = {"expires_at": "ExpirationTime", "secret": "SecretID", "id": "AccessorID"}
_CONSUL_NOUN = {Policy: "policy", AclRole: "role", Token: "token"}


class _NotFound(Refusal):
    status = 404


@method_decorator(csrf_exempt, name="dispatch")
class AclView(View):
    needs_acl_right = True
    parameters: tuple[str, ...] = ()

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        try:
            query = [(key, value) for key, values in request.GET.lists() for value in values]
            require_datacenter(query, settings.DATACENTER)
            refuse_parameters(query, self.parameters)
            if request.GET.get("index", "") not in ("", "0"):  # answering at once would make a watcher spin
                raise unsupported_parameter("index")
            if request.method == "GET":
                headers = read_headers(current_index())  # first, so that the answer is no older than its index
                self._authenticate()
                response = super().dispatch(request, *args, **kwargs)
                for name, value in headers.items():
                    response[name] = value
                return response
            self._body = request.body  # read before the lock is taken, in case the caller is slow
            with writing():
                self._authenticate()
                return super().dispatch(request, *args, **kwargs)
        except Refusal as refusal:
            return _text(refusal.status, str(refusal))
        except BadInput as error:
            return _text(400, str(error))
        except ValidationError as error:
            return _text(400, in_consuls_words(error))

    def _authenticate(self) -> None:
        self.secret = consul_secret(self.request.GET.dict(), self.request.headers)
        caller = find_token(digest_of(self.secret))
        if caller is None or refusal_of(caller):
            raise Forbidden(refusal_of(caller))
        usage.note(caller.digest)
        self.caller, self.actor = caller, caller.authority
        self.may_write = self.actor.has(Role.ADMIN) or self.actor.manages_acl
        if self.needs_acl_right and not self.may_write:
            level = "read" if self.request.method in ("GET", "HEAD") else "write"
            if level == "write" or not Rights(caller.rules()).may_read("acl"):
                raise Forbidden(f"Permission denied: the token lacks acl:{level}")

    def fields(self) -> Fields:
        return Fields(parse_json(decode(self._body or b"{}")))

    def find(self, rows: QuerySet[Row], **lookup: str) -> Row:
        if row := bodies.find(rows, **lookup):
            return row
        # Terraform looks for the first three words. Nomad and Vault look for the second form.
        noun = _CONSUL_NOUN[rows.model]
        problem = f"Cannot find {noun} to delete" if self.request.method == "DELETE" else f"there is no such {noun}"
        raise _NotFound(f"ACL not found: {problem}")


def in_consuls_words(error: ValidationError) -> str:
    return " ".join(
        f"{_CONSUL_NAME.get(key) or key.title().replace('_', '')}: {' '.join(problems)}"
        for key, problems in error.message_dict.items()
    )


class _NamedKind(AclView):
    """Policies and ACL roles have the same calls."""

    queryset: ClassVar[QuerySet]
    shape: ClassVar[Callable[[Any], shapes.Shape]]
    put_action: ClassVar[Callable[..., None]]
    delete_action: ClassVar[Callable[..., None]]

    def get(self, request: HttpRequest, **lookup: str) -> HttpResponse:
        return _json(type(self).shape(self.find(self.queryset, **lookup)))

    def put(self, request: HttpRequest, **lookup: str) -> HttpResponse:
        row = self.find(self.queryset, **lookup) if lookup else self.queryset.model()
        type(self).put_action(row, self.fields(), self.actor)
        return self.get(request, pk=str(row.pk))

    def delete(self, request: HttpRequest, **lookup: str) -> HttpResponse:
        type(self).delete_action(self.find(self.queryset, **lookup), actor=self.actor)
        return _json(True)


class OnePolicy(_NamedKind):
    queryset = Policy.objects.all()
    shape, put_action, delete_action = shapes.policy, bodies.put_policy, actions.delete_policy


class NewPolicy(OnePolicy):
    http_method_names = ["put"]


class PolicyList(AclView):
    def get(self, request: HttpRequest) -> HttpResponse:
        return _json([shapes.policy(policy) for policy in Policy.objects.all()])


class OneRole(_NamedKind):
    queryset = AclRole.objects.all()
    shape, put_action, delete_action = shapes.acl_role, bodies.put_acl_role, actions.delete_acl_role


class NewRole(OneRole):
    http_method_names = ["put"]


class RoleList(AclView):
    parameters = ("policy",)

    def get(self, request: HttpRequest) -> HttpResponse:
        roles = AclRole.objects.prefetch_related("policies")
        if policy := request.GET.get("policy"):
            roles = roles.filter(policies=self.find(Policy.objects.all(), pk=policy))
        return _json([shapes.acl_role(role) for role in roles])


class _TokenView(AclView):
    def visible(self) -> QuerySet[Token]:
        """As in Consul, one that has expired is gone."""
        tokens = Token.objects.kept().exclude(expires_at__lte=timezone.now())
        if not self.actor.has(Role.ADMIN):
            tokens = tokens.filter(role="", deploys=[], plans=[], puppet="", weighs="")
        return tokens.select_related("kept_secret") if self.may_write else tokens

    def shape(self, token: Token) -> shapes.Shape:
        if not self.may_write:
            return shapes.token(token)
        if token.is_anonymous:
            return shapes.token(token, ANONYMOUS_SECRET)
        kept = getattr(token, "kept_secret", None)
        return shapes.token(token, kept.value if kept else shapes.HIDDEN)

    def saved(self, token: Token) -> HttpResponse:
        return _json(self.shape(Token.objects.kept().get(pk=token.pk)))


class TokenList(_TokenView):
    parameters = ("policy", "role", "servicename")

    def get(self, request: HttpRequest) -> HttpResponse:
        tokens = self.visible()
        if policy := request.GET.get("policy"):
            tokens = tokens.filter(policies=self.find(Policy.objects.all(), pk=policy))
        if role := request.GET.get("role"):
            tokens = tokens.filter(acl_roles=self.find(AclRole.objects.all(), pk=role))
        service = request.GET.get("servicename")
        return _json([self.shape(token) for token in tokens if not service or service in _services_of(token)])


def _services_of(token: Token) -> set[str]:
    return {Entry.read(word).subject for word in token.service_identities}


class OneToken(_TokenView):
    def get(self, request: HttpRequest, pk: str) -> HttpResponse:
        return _json(self.shape(self.find(self.visible(), pk=pk)))

    def put(self, request: HttpRequest, pk: str = "") -> HttpResponse:
        fields = self.fields()
        token = self.find(Token.objects.kept(), pk=pk) if pk else Token(pk=bodies.accessor(fields))
        bodies.put_token(token, fields, self.actor)
        return self.saved(token)

    def delete(self, request: HttpRequest, pk: str) -> HttpResponse:
        actions.delete_token(self.find(Token.objects.kept(), pk=pk), actor=self.actor)
        return _json(True)


class NewToken(OneToken):
    http_method_names = ["put"]


class TokenClone(_TokenView):
    def put(self, request: HttpRequest, pk: str) -> HttpResponse:
        return self.saved(bodies.clone_token(self.find(self.visible(), pk=pk), self.fields(), self.actor))


class OwnToken(AclView):
    needs_acl_right = False

    def get(self, request: HttpRequest) -> HttpResponse:
        return _json(shapes.token(self.caller, self.secret or ANONYMOUS_SECRET))


class Replication(AclView):
    """Terraform asks after each write, to see whether it must wait for another datacenter."""

    needs_acl_right = False

    def get(self, request: HttpRequest) -> HttpResponse:
        return _json(
            dict.fromkeys(("Enabled", "Running"), False)
            | dict.fromkeys(("SourceDatacenter", "ReplicationType"), "")
            | dict.fromkeys(("ReplicatedIndex", "ReplicatedRoleIndex", "ReplicatedTokenIndex"), 0)
            | dict.fromkeys(("LastSuccess", "LastError"), shapes.NO_TIME)
        )


class Bootstrap(AclView):
    needs_acl_right = False

    def put(self, request: HttpRequest) -> HttpResponse:
        """Ansible takes these words for a cluster that is ready."""
        raise Forbidden("Permission denied: ACL bootstrap no longer allowed. The server's first start made a token.")


def _json(value: object) -> HttpResponse:
    return JsonResponse(value, safe=False)


def _text(status: int, text: str) -> HttpResponse:
    return HttpResponse(text, "text/plain; charset=utf-8", status=status)
