"""A credential holds no more than whoever stands behind it: its owner, and the token that made it.

What it loses is written to its row, so unlocking or promoting the owner again brings nothing back.
"""

import uuid
from collections.abc import Iterable, Iterator
from typing import Any

from django.apps import apps
from django.db.models import Q, QuerySet

from apps.access.models import Issued, Token, User
from apps.core import audit
from apps.core.actor import NOBODY, Actor, Role
from apps.core.changes import writing
from apps.core.errors import Conflict, Forbidden
from apps.core.questions import Stake

Maker = User | Token


def note_maker(credential: Issued, actor: Actor) -> None:
    """For a new one, under the write lock: its maker may have lost the right since the request began."""
    credential.created_by = actor.name
    if not actor.key:
        return
    maker = _maker_behind(actor)
    if maker is None or not maker.authority.has_rights_of(actor):
        raise Forbidden(f"{actor.name} has just lost rights, so nothing was made.")
    credential.owner, credential.parent = (maker, None) if isinstance(maker, User) else (maker.owner, maker)


def _maker_behind(actor: Actor) -> Maker | None:
    if not actor.key:
        return None
    return (User.objects.all() if actor.kind == "user" else Token.objects.kept()).filter(pk=actor.key).first()


@writing()
def hand_over(credential: Issued, *, actor: Actor, to: User | None = None) -> None:
    """By default to the caller, or to the owner of the caller's token."""
    actor.require(Role.ADMIN)
    if to is None:
        maker = _maker_behind(actor)
        to = maker.owner if isinstance(maker, Token) else maker
    if to and not User.objects.filter(pk=to.pk, role=Role.ADMIN, is_active=True).exists():
        raise Conflict(f"{to} is not an admin who may log in, and so cannot own a token.")
    credential.refresh_from_db()
    change = {"from": credential.owner_name, "to": to.username if to else None}
    credential.amend(owner=to, parent=None, lapse="")
    audit.record(actor, f"{_noun(credential)}.hand-over", credential, owner=change)


def outgrows_makers(token: Token) -> bool:
    makers = (maker for maker in (token.owner, token.parent) if maker and not _is_sites_own(maker))
    return bool(token.lapse) or any(token.excess(maker.authority) for maker in makers)


def losses(maker: Maker, left: Actor) -> list[tuple[Issued, dict[str, Any]]]:
    """The credentials that would hold too much if `maker` had only the rights of `left`, and what each would keep."""
    excesses = ((credential, credential.excess(left)) for credential in _dependants(maker))
    return [(credential, kept) for credential, kept in excesses if kept]


def stakes(makers: Iterable[Maker], left: Actor = NOBODY) -> list[Stake | str]:
    """`losses`, as a question gives them. Empty if there are none."""
    losing = {credential for maker in makers for credential, _ in losses(maker, left)}
    tokens = {each for each in losing if isinstance(each, Token)}
    kinds = [
        Stake("Tokens that lose their role, their job, or their right to deploy, plan or manage tokens", tokens),
        Stake("Join tokens that are revoked", losing - tokens),
    ]
    return [*filter(None, kinds), "To keep one, first tick it in its list and press Take over."] if losing else []


def cut_back(maker: Maker, left: Actor, why: str, *, actor: Actor) -> None:
    if isinstance(maker, Token) and actor.key in {str(each.pk) for each in _with_descendants([maker])}:
        return  # a token is being replaced by its own successor
    for credential, kept in losses(maker, left):
        changes = {name: {"from": _plain(getattr(credential, name)), "to": value} for name, value in kept.items()}
        credential.amend(**kept | {"lapse": why})
        changes.pop("lapse", None)
        audit.record(actor, f"{_noun(credential)}.lapse", credential, because=why, **changes)  # type: ignore[arg-type]


def _dependants(maker: Maker) -> Iterator[Issued]:
    if _is_sites_own(maker):
        return
    if isinstance(maker, User):  # what a token made before it was handed over has another owner
        whose = Q(owner=maker) | Q(parent__in=_with_descendants(Token.objects.filter(owner=maker)))
    else:
        whose = Q(parent__in=_with_descendants([maker]))
    for model in _kinds():
        yield from model._default_manager.filter(whose)


def makers_among(tokens: QuerySet[Token]) -> set[Token]:
    return {token for model in _kinds() for token in tokens.filter(pk__in=model._default_manager.values("parent"))}


def renumber(deleted: Token) -> None:
    """Gives a deleted token another ID. What it made stays its own, and does not pass to the ID's next holder."""
    new = uuid.uuid4()
    Token.objects.filter(pk=deleted.pk).update(id=new)
    for model in _kinds():
        model._default_manager.filter(parent=deleted.pk).update(parent=new)


def _kinds() -> list[type[Issued]]:
    return [model for model in apps.get_models() if issubclass(model, Issued)]


def _is_sites_own(maker: Maker) -> bool:
    """Such as the first admin token, which is there to make the others and then be deleted."""
    return isinstance(maker, Token) and maker.owner_id is None and maker.parent_id is None


def _with_descendants(tokens: Iterable[Token]) -> set[Token]:
    found = generation = set(tokens)
    while generation := set(Token.objects.filter(parent__in=generation)) - found:
        found |= generation
    return found


def _noun(credential: Issued) -> str:
    return str(credential._meta.verbose_name).replace(" ", "-")


def _plain(value: object) -> object:
    return value if value is None or isinstance(value, list) else str(value)
