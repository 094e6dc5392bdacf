"""What people may do about their own password."""

import logging
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

from django.conf import settings
from django.contrib.auth.tokens import default_token_generator
from django.core import signing
from django.core.mail import EmailMessage
from django.db import transaction
from django.db.models import QuerySet
from django.template.loader import render_to_string
from django.urls import reverse

from apps.access.actions import give_password
from apps.access.login import throttle
from apps.access.models import User
from apps.core import audit, clocks
from apps.core.actor import NOBODY, Actor, Role
from apps.core.changes import writing
from apps.core.errors import Conflict

log = logging.getLogger(__name__)
# Not in the request, whose length would tell who has an account. Not in the worker either: that would store the
# link, and an admin may need one just when the worker is down.
_mailer = ThreadPoolExecutor(1, "reset-mail")


def set_own_password(user: User, password: str, *, action: str, address: str) -> None:
    """The caller has seen proof: the present password, or a link. Every session and link of the user ends."""
    unchanged = {"pk": user.pk, "password": user.password, "times_locked": user.times_locked}
    give_password(user, password)
    with writing():
        if not _with_password().filter(**unchanged).update(password=user.password):
            raise Conflict("The account has just been changed by someone else. Start again.")
        throttle.clear(user.username)
        audit.record(user.actor, action, user, address=address)


def ask_for_reset(email: str, address: str) -> None:
    """Looks the same to the caller whether or not an account has this address."""
    throttle.count_reset(email, address)
    with writing():
        for user in _with_password().filter(email__iexact=email):
            audit.record(NOBODY, "user.ask-reset", user, address=address)
            _mail_link(user, address)


@writing()
def make_link(user: User, *, actor: Actor) -> str:
    actor.require(Role.ADMIN)
    if not _with_password().filter(pk=user.pk).exists():
        raise Conflict(f"{user} is locked, or logs in through the proxy, so a password would be of no use.")
    audit.record(actor, "user.make-reset-link", user)
    return _link(user)


def user_of_link(key: str, token: str) -> User | None:
    user = _with_password().filter(pk=key).first() if key.isascii() and key.isdigit() and len(key) < 19 else None
    if user is None:
        return None
    try:
        made, proof = _signer(user).unsign(token).split(".")
    except signing.BadSignature:
        return None
    # Django's own limit is on the wall clock, so a step back would lengthen it.
    is_recent = clocks.uptime() - int(made) <= settings.PASSWORD_RESET_TIMEOUT
    return user if is_recent and default_token_generator.check_token(user, proof) else None


def _signer(user: User) -> signing.Signer:
    return signing.Signer(salt=f"trimtab.password-link{user.lock_mark}", sep=".")


def _with_password() -> QuerySet[User]:
    return User.objects.filter(is_active=True, source=User.Source.LOCAL)


def _link(user: User) -> str:
    token = _signer(user).sign(f"{int(clocks.uptime())}.{default_token_generator.make_token(user)}")
    # The token is in the query, which is never logged, as a path may be.
    query = urlencode({"user": user.pk, "token": token})
    return f"{settings.PUBLIC_URL}{reverse('password-set')}?{query}"


def _mail_link(user: User, address: str) -> None:
    text = render_to_string("access/reset_mail.txt", {"user": user, "link": _link(user), "address": address})
    mail = EmailMessage(
        "Set a new Trimtab password", text, to=[user.email], headers={"Auto-Submitted": "auto-generated"}
    )
    transaction.on_commit(lambda: _mailer.submit(_send, mail, user.username))


def _send(mail: EmailMessage, username: str) -> None:
    try:
        mail.send()
    except (OSError, ValueError) as error:  # smtplib's errors are OSErrors
        log.error("The password link for %s was not sent: %s", username, error)
