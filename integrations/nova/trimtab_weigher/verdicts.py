"""What Trimtab says of the hosts, and the call that fetches it."""

import random
import re
import time
from typing import Any, Dict, List, Sequence
from urllib.parse import quote

import requests

TIMEOUT = 5
LONGEST_LIFE = 300  # seconds, whatever Trimtab says


class NoVerdicts(Exception):
    """Says why. Its text holds no secret."""


class Verdicts:
    """One answer of Trimtab's. Hosts go by the name of their compute service."""

    def __init__(self, penalties: Dict[str, float], due_for_trial: Sequence[str], expires: float) -> None:
        self._penalties, self._due_for_trial, self.expires = penalties, set(due_for_trial), expires
        self._trials = [True]  # a list, since `pop` needs no lock

    def penalties(self, hosts: Sequence[str]) -> List[float]:
        """From 0 to 1, for one pass of the scheduler.

        A shunned host must get a build to show that it is repaired, so one that is due competes as if it were sound.
        That is one host in one pass: the request's alternates are then sound, and a burst does not pile onto it.
        """
        due = [host for host in hosts if host in self._due_for_trial]
        on_trial = random.choice(due) if due and self._take_trial() else None
        return [0.0 if host == on_trial else self._penalties.get(host, 0.0) for host in hosts]

    def _take_trial(self) -> bool:
        try:
            return self._trials.pop()
        except IndexError:
            return False


def fetch(conf: Any) -> Verdicts:
    asked = time.monotonic()
    response = _get(conf)
    if response.status_code != 200:
        hint = {401: "Check token.", 403: "Check token and cloud.", 404: "Check url and cloud."}
        raise NoVerdicts(f"Trimtab answered {response.status_code}. {hint.get(response.status_code, '')}".strip())
    try:
        answer = response.json()
        if answer["problem"]:
            raise NoVerdicts(answer["problem"])
        hosts = answer["hosts"]
        return Verdicts(
            {host["name"]: min(1.0, max(0.0, float(host["penalty"]))) for host in hosts},
            [host["name"] for host in hosts if host["due_for_trial"]],
            asked + min(LONGEST_LIFE, float(answer["valid_for"])),
        )
    except (KeyError, TypeError, ValueError):
        raise NoVerdicts("The answer is not Trimtab's. Check url.") from None


def _get(conf: Any) -> requests.Response:
    missing = [name for name in ("url", "cloud", "token") if not conf[name]]
    if missing:
        raise NoVerdicts(f"The [trimtab] section of nova.conf lacks {', '.join(missing)}.")
    if not re.fullmatch(r"[!-~]+", conf.token):  # the error of a bad header would quote it
        raise NoVerdicts("The token has a character that no token has.")

    def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:  # a plain header would yield to .netrc
        request.headers["Authorization"] = f"Bearer {conf.token}"
        return request

    url = f"{conf.url.rstrip('/')}/api/v1/openstack/verdicts/{quote(conf.cloud, safe='')}/"
    try:
        return requests.get(url, auth=sign, verify=conf.ca_file or True, timeout=TIMEOUT, allow_redirects=False)
    except requests.exceptions.SSLError:
        raise NoVerdicts("TLS with Trimtab failed. Check url and ca_file.") from None
    except requests.RequestException as error:
        raise NoVerdicts(f"Trimtab does not answer ({type(error).__name__}).") from None
