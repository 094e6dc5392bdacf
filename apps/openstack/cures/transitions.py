"""Stores a test boot's progress. Each move holds only if the row is still in the state that its step began with."""

from typing import Any

from django.db.models import F
from django.utils import timezone

from apps.core import audit, clocks
from apps.core.actor import SYSTEM, Actor
from apps.core.changes import touch, writing
from apps.core.models import Restore
from apps.openstack.cures.models import TEST_BOOTS_TOPIC, BootCredential, TestBoot
from apps.openstack.models import ComputeHost

State = TestBoot.State
Outcome = TestBoot.Outcome
Verdict = ComputeHost.Verdict
PACE, TROUBLED_PACE = 2, 15  # seconds between steps


@writing()
def request(credential: BootCredential, host: str, actor: Actor, control_of: TestBoot | None = None) -> TestBoot:
    boot = TestBoot.objects.create(
        cloud=credential.cloud,
        cloud_name=credential.cloud.name,
        host=host,
        credential=credential,
        sealed_access=credential.access,
        image=(control_of or credential).image,
        flavor=(control_of or credential).flavor,
        control_of=control_of,
        requested_by=actor.name,
    )
    _audit(boot, actor, "start", image=boot.image, flavor=boot.flavor, control_of=control_of and control_of.host)
    touch(TEST_BOOTS_TOPIC)
    return boot


@writing()
def begin_sending(boot: TestBoot, project_id: str, user_id: str) -> bool:
    """True for the one caller that may ask Nova for the server."""
    if Restore.holding() or not TestBoot.objects.filter(pk=boot.pk, credential__isnull=False).exists():
        return False
    return _enter(boot, State.SENT, project_id=project_id, user_id=user_id)


def begin_building(boot: TestBoot, server_id: str) -> None:
    _enter(boot, State.BUILDING, server_id=server_id, next_step=clocks.uptime() + PACE)


@writing()
def begin_deleting(boot: TestBoot, outcome: Outcome, detail: str) -> None:
    if not _enter(boot, State.DELETING, outcome=outcome, detail=detail, troubled=clocks.uptime(), next_step=0):
        return
    credential = BootCredential.objects.filter(pk=boot.credential_id or 0, image=boot.image)
    if outcome == Outcome.BOOTED:
        credential.update(image_in_doubt=False)
    elif outcome == Outcome.FAILED and boot.control_of_id:
        credential.update(image_in_doubt=True)
    elif outcome == Outcome.FAILED and (present := credential.first()) and (host := _control_host(present)):
        request(present, host, SYSTEM, control_of=boot)


def _control_host(credential: BootCredential) -> str | None:
    """A bad image marks each host that it fails on, so first one that Nova shuns anyway, if there is one."""
    if not credential.is_usable:
        return None
    busy = TestBoot.objects.unfinished().filter(cloud=credential.cloud).values("host")
    free = credential.cloud.hosts.filter(state=ComputeHost.State.UP, enabled=True).exclude(name__in=busy)
    choices = [free.filter(verdict=Verdict.SIDELINED).order_by("failed")]
    if not credential.image_in_doubt:
        sound = free.filter(verdict__in=[Verdict.CLEAR, Verdict.UNTRIED])
        choices.append(sound.order_by(F("last_success").desc(nulls_last=True)))
    return next(filter(None, (each.values_list("name", flat=True).first() for each in choices)), None)


def wait(boot: TestBoot) -> None:
    troubled = boot.troubled if boot.state == State.DELETING else None
    pace = TROUBLED_PACE if clocks.uptime() - boot.since > 60 else PACE
    _store(boot, problem="", troubled=troubled, next_step=clocks.uptime() + pace)


def note_problem(boot: TestBoot, problem: str) -> None:
    now = clocks.uptime()
    pace = TROUBLED_PACE if boot.problem else PACE
    _store(boot, problem=problem, troubled=now if boot.troubled is None else boot.troubled, next_step=now + pace)


def end_untried(boot: TestBoot, why: str) -> None:
    end(boot, outcome=Outcome.NOT_TRIED, detail=why)


@writing()
def end(boot: TestBoot, state: State = State.DONE, actor: Actor = SYSTEM, **values: Any) -> None:
    if _enter(boot, state, ended_at=timezone.now(), sealed_access=[], **values):
        verb = "end" if state == State.DONE else "abandon"
        _audit(boot, actor, verb, outcome=boot.outcome, why=boot.detail, server=boot.server_id)


def _audit(boot: TestBoot, actor: Actor, verb: str, **detail: object) -> None:
    told = {"cloud": boot.cloud_name, "server_name": boot.server_name, **detail}
    audit.entry(actor, f"test-boot.{verb}", boot.host, boot.host, {key: told[key] for key in told if told[key]}).save()


@writing()
def _enter(boot: TestBoot, state: State, **values: Any) -> bool:
    if moved := _store(boot, **{"state": state, "since": clocks.uptime(), "problem": "", "troubled": None, **values}):
        touch(TEST_BOOTS_TOPIC)
    return moved


@writing()
def _store(boot: TestBoot, **values: Any) -> bool:
    if not TestBoot.objects.filter(pk=boot.pk, state=boot.state).update(**values):
        return False
    for name, value in values.items():
        setattr(boot, name, value)
    return True
