"""Keeps a cloud's compute hosts, and the fleet's hosts that they join, in step with a diagnosis."""

import contextlib
from collections.abc import Mapping
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet
from django.utils import timezone

from apps.agents import watched
from apps.agents.liveness import Liveness
from apps.agents.models import Agent
from apps.core.changes import writing
from apps.openstack.models import Cloud, ComputeHost
from trimtab_agent.watch.openstack.blame import Failure
from trimtab_agent.watch.openstack.diagnosis import Diagnosis
from trimtab_agent.watch.openstack.known import Known
from trimtab_agent.watch.text import shown

Values = dict[str, Any]  # of a compute host's `_JUDGED` fields
FAILURES_SHOWN = 10
_JUDGED = ("state", "enabled", "zone", "verdict", "probable", "failed_builds", "failures", "on_trial", "last_success")
_LIVENESS = {"up": Liveness.ALIVE, "down": Liveness.SILENT, "unknown": Liveness.UNVERIFIED}


def stored_values(cloud: Cloud) -> dict[str, Values]:
    return {values.pop("name"): dict(values) for values in cloud.hosts.order_by().values("name", *_JUDGED)}


def values_by_name(
    known: Known, diagnosis: Diagnosis, stored: Mapping[str, Values], is_behind: bool
) -> dict[str, Values]:
    """While polls are behind, that casts doubt on every good verdict. The cloud's row says so once for all."""
    listed = {}
    for host, hypervisor in known.hypervisors.items():
        name, verdict = shown(host), diagnosis.verdicts[host]
        was = stored.get(name)
        stands = was and is_behind and not (verdict.counter or was["failed_builds"])
        listed[name] = {
            "state": hypervisor.state,
            "enabled": hypervisor.enabled,
            "zone": shown(hypervisor.zone),
            "verdict": was["verdict"] if was and stands else verdict.status,
            "probable": verdict.probable,
            "failed_builds": verdict.counter,
            "failures": [_described(each) for each in verdict.failures[::-1][:FAILURES_SHOWN]],
            "on_trial": verdict.on_trial,
            "last_success": verdict.last_success,
        }
    return listed


def _described(failure: Failure) -> dict[str, Any]:
    build = failure.build
    return {
        "at": failure.attempt.ended.isoformat(),
        "server": shown(build.server),
        "name": shown(build.name),
        "project": shown(build.project),
        "image": shown(build.image),
        "blame": failure.culprit,
        "booted_on": shown(build.attempts[-1].host) if build.succeeded else "",
        "fault": shown(build.fault, 400),
    }


def unjoined(cloud: Cloud, also_hostless: bool) -> set[str]:
    """The names of those whose host was retired or merged."""
    lost = Q(agent__revoked_at__isnull=False)
    return set(cloud.hosts.filter(lost | Q(agent=None) if also_hostless else lost).values_list("name", flat=True))


def save(cloud: Cloud, listed: Mapping[str, Values], now: float) -> None:
    rows = {row.name: row for row in cloud.hosts.filter(name__in=listed).select_related("agent__host")}
    for name, values in listed.items():
        row = rows.get(name) or ComputeHost(cloud=cloud, name=name)
        if values["failures"] and values["failures"][0]["at"] not in [each["at"] for each in row.failures]:
            row.failed = now
        for field, value in values.items():
            setattr(row, field, value)
        if row.host is None:
            row.agent = _free_agent(name)
        row.save()
        if row.agent:
            watched.set_liveness(row.agent, _LIVENESS[row.state])


def _free_agent(name: str) -> Agent | None:
    with contextlib.suppress(ValidationError):  # no host can have its name
        agent = watched.attach(Agent.Kind.OPENSTACK, name)
        return None if ComputeHost.objects.filter(agent=agent).exists() else agent
    return None


def forget(rows: QuerySet[ComputeHost], why: str) -> None:
    for row in rows.select_related("agent__host"):
        if row.agent and row.host:
            watched.detach(row.agent, why)
    rows.delete()


def mark_unverified(cloud: Cloud, is_unread: bool) -> None:
    """The finding for a cloud that cannot be read belongs to no host. This keeps its hosts from reading as healthy."""
    was, now = (Liveness.ALIVE, Liveness.UNVERIFIED) if is_unread else (Liveness.UNVERIFIED, Liveness.ALIVE)
    if (moved := _up(cloud).filter(liveness=was)).exists():
        with writing():
            moved.update(liveness=now)


def note_seen(cloud: Cloud) -> None:
    _up(cloud).update(last_seen=timezone.now())


def _up(cloud: Cloud) -> QuerySet[Agent]:
    return Agent.objects.filter(pk__in=cloud.hosts.filter(state=ComputeHost.State.UP).values("agent"))
