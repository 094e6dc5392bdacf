"""Whether Trimtab would notice a fault now. While it would not, no absence of findings is good news."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import cache

from django.http import HttpRequest, HttpResponse

from apps.core import queues
from apps.core.pulses import BEAT, PERIOD, Pulses
from apps.core.storage import duties

NOT_LISTENING = (
    "No web process is listening to the agents, or one has just started and waits for them to call. "
    "If this lasts, look in its log for restarts."
)
_WITHOUT = {
    queues.BUILDS: "Instances are not built.",
    queues.ANTI_ENTROPY: "Silent agents go unnoticed.",
    queues.ALERTS: "No alert goes out.",
    queues.DEFAULT: "Rollouts, image checks and watchers stand still.",
}
_read: ContextVar[Callable[[], Pulses]] = ContextVar("read_pulses", default=Pulses.read)


def read_pulses_once(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    """Middleware. All parts of an answer then agree on whether Trimtab is blind, for one query."""

    def middleware(request: HttpRequest) -> HttpResponse:
        entered = _read.set(cache(Pulses.read))
        try:
            return get_response(request)
        finally:
            _read.reset(entered)

    return middleware


def current_pulses() -> Pulses:
    return _read.get()()


def why_blind() -> str:
    """The deepest cause, with its cure. Empty while Trimtab can see."""
    if trouble := duties.trouble():
        return trouble
    pulses = current_pulses()
    # Beat fills the queues, whose pulses can lapse a moment before its own.
    if BEAT in pulses.stopped or (pulses.unserved_queues and pulses.age(BEAT) > 2 * PERIOD):
        return (
            "No pulse from the beat: no job runs on time, so faults may go unnoticed, and alerts unsent. "
            "Look at the server's log."
        )
    if unserved := pulses.unserved_queues:
        return (
            f"No pulse from the worker: nothing serves the {_listed('queue', unserved)}. "
            f"{' '.join(_WITHOUT[queue] for queue in unserved)} Look at the workers' logs and the broker."
        )
    if stuck := pulses.stuck_jobs:
        return (
            f"The {_listed('job', stuck)} {'has' if len(stuck) == 1 else 'have'} not finished a turn in time, "
            "so faults may go unnoticed. The workers' logs have any error; if there is none, restart them."
        )
    return "" if pulses.is_listening else NOT_LISTENING


def _listed(noun: str, names: list[str]) -> str:
    return f"{noun}{'' if len(names) == 1 else 's'} {', '.join(names)}"
