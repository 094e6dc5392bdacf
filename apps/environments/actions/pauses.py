"""Pausing one host from the console. The agent keeps the pause, so it holds while the server is away."""

from uuid import uuid4

import msgspec

from apps.agents.models import Host
from apps.core import audit
from apps.core.actor import Actor
from apps.core.changes import writing
from apps.core.errors import Conflict
from apps.environments.actions.environments import require_operator_or_deploy
from apps.environments.models import HostConfig, HostDrift
from apps.environments.runs import orders
from trimtab_agent.shared.runs import PauseOrder
from trimtab_agent.shared.text import MAX_NAME

USUAL_SECONDS, MOST_SECONDS = 2 * 3600, 7 * 86400


def why_paused(host: Host) -> str:
    config = HostConfig.of(host)
    is_paused = config.pause_order["seconds"] if config.pause_order else config.is_paused
    return f"{host} is paused already." if is_paused else ""


def why_not_paused(host: Host) -> str:
    return "" if why_paused(host) else f"{host} is not paused."


@writing()
def pause_host(host: Host, *, actor: Actor, seconds: int = USUAL_SECONDS, reason: str = "") -> None:
    require_operator_or_deploy(host.environment, actor)
    _require_obedient(host)
    _order(host, PauseOrder(uuid4().hex, seconds, reason or "Paused from the console.", actor.name[:MAX_NAME]))
    audit.record(actor, "host.order-pause", host, host=host.name, seconds=seconds, reason=reason)


@writing()
def resume_host(host: Host, *, actor: Actor) -> None:
    require_operator_or_deploy(host.environment, actor)
    _require_obedient(host)
    _order(host, PauseOrder(uuid4().hex, 0))
    audit.record(actor, "host.order-resume", host, host=host.name)


def _require_obedient(host: Host) -> None:
    config, drift = HostConfig.of(host), HostDrift.objects.filter(host=host).first()
    if not config.managed:
        raise Conflict(f"The agent on {host} runs without --configure, so it makes no runs.")
    if drift is None:
        raise Conflict(f'The agent on {host} is too old to take this order. Use "trimtab-agent pause" there.')
    if config.is_paused and not (drift.report.may_resume or config.pause_order):
        raise Conflict(
            f'{host} was paused on the host ({config.pause_reason}). "trimtab-agent resume" there ends that.'
        )


def _order(host: Host, order: PauseOrder) -> None:
    HostConfig.objects.filter(host=host).update(pause_order=msgspec.to_builtins(order))
    orders.announce([host.pk])
