"""/v1/acl/: policies and tokens in Consul's shapes."""

import base64
import hashlib
import uuid
from datetime import UTC, datetime, timedelta
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase, JsonResponse
from django.utils import timezone
from django.utils.dateparse import parse_datetime
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.csrf import csrf_exempt

from apps.access import actions, usage
from apps.access.lookup import find_token, refusal_of
from apps.access.models import Policy, Token
from apps.core.actor import Role
from apps.core.changes import current_index, writing
from apps.core.errors import Forbidden, Refusal
from trimtab_agent.shared.acl import Rights
from trimtab_agent.shared.consul_reads import read_headers
from trimtab_agent.shared.credentials import ANONYMOUS_SECRET, consul_secret, digest_of
from trimtab_agent.shared.datacenter import require_datacenter
from trimtab_agent.shared.documents import MAX_DOCUMENT_BYTES, decode, parse_json
from trimtab_agent.shared.fields import Fields
from trimtab_agent.shared.text import quoted
from trimtab_agent.shared.tree import BadInput
from trimtab_agent.shared.unsupported import refuse_parameters, unsupported_parameter

# Clients send back whole objects, with the fields that only the server sets.
_SERVER_SET = ("ID", "AccessorID", "Hash", "CreateIndex", "ModifyIndex", "CreateTime", "Local")
_UNSUPPORTED = ("Datacenters", "Roles", "NodeIdentities", "TemplatedPolicies", "Namespace")
_CONSUL_NAME = {
    "expires_at": "ExpirationTime",
    "secret": "SecretID",
    "id": "AccessorID",
    "service_identities": "ServiceIdentities",
}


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
                self._authenticate()
                return super().dispatch(request, *args, **kwargs)
            self._body = request.body  # read before the lock is taken, in case the caller is slow
            with writing():
                self._authenticate()
                return super().dispatch(request, *args, **kwargs)
        except Refusal as refusal:
            return _text(refusal.status, str(refusal))
        except BadInput as error:
            return _text(400, str(error))
        except ValidationError as error:
            named = (
                f"{_CONSUL_NAME.get(key, key.title())}: {' '.join(each)}" for key, each in error.message_dict.items()
            )
            return _text(400, " ".join(named))

    def _authenticate(self) -> None:
        self.secret = consul_secret(self.request.GET.dict(), self.request.headers)
        caller = find_token(digest_of(self.secret))
        if caller is None or refusal_of(caller):
            raise Forbidden(refusal_of(caller))
        usage.note(caller.digest)
        rights = Rights(caller.rules())
        self.caller, self.actor = caller, caller.authority
        if self.needs_acl_right and not (self.actor.has(Role.ADMIN) or rights.may_read("acl")):
            raise Forbidden("Permission denied: the token lacks the acl right")

    def fields(self) -> Fields:
        return Fields(parse_json(decode(self._body or b"{}")))

    def tokens(self) -> QuerySet[Token]:
        tokens = Token.objects.kept()
        plain = tokens.filter(role="", deploys=[], plans=[], puppet="", weighs="")
        return tokens if self.actor.has(Role.ADMIN) else plain


class PolicyList(AclView):
    def get(self, request: HttpRequest) -> HttpResponse:
        return _json([_policy(policy) for policy in Policy.objects.all()])


class NewPolicy(AclView):
    def put(self, request: HttpRequest, **lookup: str) -> HttpResponse:
        policy, fields = _find(Policy.objects.all(), **lookup) if lookup else Policy(), self.fields()
        policy.name, policy.description = fields.text("Name"), fields.text("Description")
        policy.rules = fields.text("Rules", MAX_DOCUMENT_BYTES)
        fields.finish(unsupported=_UNSUPPORTED, ignored=_SERVER_SET)
        actions.save_policy(policy, actor=self.actor)
        return _json(_policy(policy))


class OnePolicy(NewPolicy):
    def get(self, request: HttpRequest, **lookup: str) -> HttpResponse:
        return _json(_policy(_find(Policy.objects.all(), **lookup)))

    def delete(self, request: HttpRequest, **lookup: str) -> HttpResponse:
        actions.delete_policy(_find(Policy.objects.all(), **lookup), actor=self.actor)
        return _json(True)


class TokenList(AclView):
    parameters = ("policy",)

    def get(self, request: HttpRequest) -> HttpResponse:
        tokens = self.tokens()
        if policy := request.GET.get("policy"):
            tokens = tokens.filter(policies=_find(Policy.objects.all(), pk=policy))
        return _json([_token(token) for token in tokens])


class OwnToken(AclView):
    needs_acl_right = False

    def get(self, request: HttpRequest) -> HttpResponse:
        self.caller.secret = self.secret or ANONYMOUS_SECRET
        return _json(_token(self.caller))


class NewToken(AclView):
    def put(self, request: HttpRequest, pk: str = "") -> HttpResponse:
        fields = self.fields()
        token = _find(Token.objects.kept(), pk=pk) if pk else Token(pk=_accessor(fields))
        token.description = fields.text("Description")
        token.expires_at = _expiry(fields) or token.expires_at
        policies = [_linked_policy(link) for link in fields.tables("Policies")]
        token.service_identities = sorted({_identity(each) for each in fields.tables("ServiceIdentities")})
        secret = fields.text("SecretID", 256)
        if pk and secret and digest_of(secret) != token.digest:
            raise fields.error("SecretID", "cannot be changed")
        fields.finish(unsupported=(*_UNSUPPORTED, "Rules", "AuthMethod"), ignored=_SERVER_SET)
        actions.save_token(token, actor=self.actor, policies=policies, secret=secret)
        return _json(_token(token))


class OneToken(NewToken):
    def get(self, request: HttpRequest, pk: str) -> HttpResponse:
        return _json(_token(_find(self.tokens(), pk=pk)))

    def delete(self, request: HttpRequest, pk: str) -> HttpResponse:
        actions.delete_token(_find(Token.objects.kept(), pk=pk), actor=self.actor)
        return _json(True)


def _find(rows: QuerySet, **lookup: str) -> Any:
    try:
        return rows.get(**lookup)
    except (rows.model.DoesNotExist, ValidationError):
        raise _NotFound(f"No such {rows.model._meta.verbose_name}") from None


def _accessor(fields: Fields) -> uuid.UUID:
    try:
        return uuid.UUID(given) if (given := fields.text("AccessorID")) else uuid.uuid4()
    except ValueError:
        raise fields.error("AccessorID", "must be a UUID") from None


def _expiry(fields: Fields) -> datetime | None:
    seconds, text = fields.seconds("ExpirationTTL"), fields.text("ExpirationTime")
    if seconds and text:
        raise fields.error("ExpirationTTL", "cannot be used with ExpirationTime")
    if not text:
        return timezone.now() + timedelta(seconds=seconds) if seconds else None
    try:
        if (moment := parse_datetime(text)) and moment.tzinfo:
            return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        pass
    raise fields.error("ExpirationTime", "must be a time with its zone, such as 2030-01-31T12:00:00Z")


def _linked_policy(link: Fields) -> Policy:
    policy_id, name = link.text("ID"), link.text("Name")
    link.finish()
    try:
        return _find(Policy.objects.all(), **({"pk": policy_id} if policy_id else {"name": name}))
    except _NotFound:
        raise link.error("ID" if policy_id else "Name", f"{quoted(policy_id or name)} is not a policy") from None


def _identity(identity: Fields) -> str:
    name = identity.text("ServiceName")
    identity.finish(unsupported=["Datacenters"])
    return name


def _stamps(row: Policy | Token) -> dict[str, Any]:
    changed = hashlib.sha256(f"{row.pk}:{row.modify_index}".encode()).digest()
    return {
        "Hash": base64.b64encode(changed).decode(),
        "CreateIndex": row.create_index,
        "ModifyIndex": row.modify_index,
    }


def _policy(policy: Policy) -> dict[str, Any]:
    described = {"ID": policy.pk, "Name": policy.name, "Description": policy.description, "Rules": policy.rules}
    return described | _stamps(policy)


def _token(token: Token) -> dict[str, Any]:
    """Only digests are stored, so SecretID is there only when this very request made or showed it."""
    identities = [{"ServiceName": name} for name in token.service_identities]
    return {
        "AccessorID": token.pk,
        **({"SecretID": token.secret} if token.secret else {}),
        "Description": token.description,
        "Policies": [{"ID": policy.pk, "Name": policy.name} for policy in token.policies.all()],
        **({"ServiceIdentities": identities} if identities else {}),
        "Local": False,
        **({"ExpirationTime": token.expires_at} if token.expires_at else {}),
        "CreateTime": token.created_at,
        **_stamps(token),
    }


def _json(value: object) -> HttpResponse:
    response = JsonResponse(value, safe=False)
    for name, header in read_headers(current_index()).items():
        response[name] = header
    return response


def _text(status: int, text: str) -> HttpResponse:
    return HttpResponse(text, "text/plain; charset=utf-8", status=status)
