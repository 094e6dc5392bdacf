"""Counts attempts in the database, so that the limits hold across web processes, restarts and clock steps."""

import ipaddress
import math
from collections.abc import Iterable
from dataclasses import dataclass

from django.db.models import Q, QuerySet
from django.template.defaultfilters import pluralize
from django.utils.crypto import salted_hmac

from apps.access.models import LoginAttempt
from apps.core import clocks
from apps.core.changes import writing
from apps.core.errors import Refusal

WINDOW = 15 * 60  # seconds of uptime
MOST_BY_ONE_CALLER = 5
MOST_BY_ACCOUNT = 20
MOST_BY_ADDRESS = 50
MOST_RESETS_BY_MAILBOX = 3
MOST_RESETS_BY_ADDRESS = 10
Purpose = LoginAttempt.Purpose


class Throttled(Refusal):
    status = 429

    def __init__(self, wait: float) -> None:
        self.seconds = math.ceil(wait)
        minutes = math.ceil(self.seconds / 60)
        super().__init__(f"Too many attempts. Try again in {minutes} minute{pluralize(minutes)}.")


@dataclass(frozen=True)
class Caller:
    address: str
    browser: str = ""  # set if it has logged in to this account before


def count_guess(username: str, caller: Caller) -> LoginAttempt:
    """Call it before looking at the password, or parallel guesses would all pass. `forgive` a right one."""
    guess = LoginAttempt(
        purpose=Purpose.PASSWORD, account=_key(username), network=_network(caller.address), browser=caller.browser
    )
    if caller.browser:  # it has an allowance of its own, which strangers cannot use up
        return _count(guess, [(Q(browser=caller.browser), MOST_BY_ONE_CALLER)])
    account, network = Q(account=guess.account, browser=""), Q(network=guess.network, browser="")
    return _count(
        guess, [(account & network, MOST_BY_ONE_CALLER), (account, MOST_BY_ACCOUNT), (network, MOST_BY_ADDRESS)]
    )


def forgive(guess: LoginAttempt) -> None:
    """With this caller's earlier slips, but nobody else's."""
    _recent(Purpose.PASSWORD).filter(account=guess.account, network=guess.network, browser=guess.browser).delete()


def count_reset(email: str, address: str) -> None:
    ask = LoginAttempt(purpose=Purpose.RESET, account=_key(email.lower()), network=_network(address))
    _count(ask, [(Q(account=ask.account), MOST_RESETS_BY_MAILBOX), (Q(network=ask.network), MOST_RESETS_BY_ADDRESS)])


def failures(usernames: Iterable[str]) -> dict[str, int]:
    keys = {name: _key(name) for name in usernames}
    found = list(_recent(Purpose.PASSWORD).filter(account__in=keys.values()).values_list("account", flat=True))
    return {name: found.count(key) for name, key in keys.items()}


def clear(username: str) -> int:
    return _recent(Purpose.PASSWORD).filter(account=_key(username)).delete()[0]


def _count(attempt: LoginAttempt, limits: list[tuple[Q, int]]) -> LoginAttempt:
    _require_room(attempt.purpose, limits)  # first without the lock, so that a flood holds up no writer
    with writing():
        _require_room(attempt.purpose, limits)
        attempt.uptime = clocks.uptime()
        attempt.save()
        LoginAttempt.objects.filter(uptime__lte=attempt.uptime - WINDOW).delete()
    return attempt


def _require_room(purpose: str, limits: list[tuple[Q, int]]) -> None:
    times = _recent(purpose).order_by("-uptime").values_list("uptime", flat=True)
    if must_lapse := [at for alike, most in limits for at in times.filter(alike)[most - 1 : most]]:
        raise Throttled(max(must_lapse) + WINDOW - clocks.uptime())


def _recent(purpose: str) -> QuerySet[LoginAttempt]:
    return LoginAttempt.objects.filter(purpose=purpose, uptime__gt=clocks.uptime() - WINDOW)


def _key(name: str) -> str:
    """People type passwords into the name's field, so the name is not stored."""
    return salted_hmac("trimtab.login-attempt", name, algorithm="sha256").hexdigest()


def _network(address: str) -> str:
    """One IPv6 customer holds a whole /64."""
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return ""
    if isinstance(parsed, ipaddress.IPv6Address):
        return str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False))
    return str(parsed)
