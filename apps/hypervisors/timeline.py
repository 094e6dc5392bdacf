"""Guests in their hypervisor's timeline."""

from collections.abc import Iterator

from django.db.models import Q

from apps.agents.timeline import host_keys
from apps.core.timeline.entries import EntryKind, Strand, Subject, Words, first_line
from apps.hypervisors.models import Attempt, Instance

Outcome = Attempt.Outcome
_ENDINGS = {Outcome.BUILT.value: "was built", Outcome.FAILED.value: "failed to build"}


def strands(subject: Subject) -> Iterator[Strand]:
    if subject.service:
        return
    builds = Attempt.objects.filter(hypervisor__in=host_keys(subject)).defer("decision", "instance__user_data")
    builds = builds.select_related("hypervisor__host", "instance__tenant")
    yield Strand(EntryKind.GUEST, builds, "started_at", _placed, changes=Q(instance__isnull=False))
    yield Strand(EntryKind.GUEST, builds.filter(ended_at__isnull=False), "ended_at", _ended)
    deleted = builds.filter(outcome=Outcome.BUILT, instance__state=Instance.State.DELETED)
    yield Strand(EntryKind.GUEST, deleted, "instance__state_since", lambda build: _words(build, "was deleted."))


def _placed(build: Attempt) -> Words:
    what = f": {build.instance.image_name}, {build.instance.size_in_words}" if build.instance else ""
    return _words(build, f"was placed here{what}.")


def _ended(build: Attempt) -> Words:
    why = f": {first_line(build.reason)}" if build.reason else "."
    return _words(build, _ENDINGS.get(build.outcome, "had its build cancelled") + why, build.outcome)


def _words(build: Attempt, happened: str, status: str = "") -> Words:
    guest = (
        f"The guest {build.instance}" if build.instance else "A canary" if build.test_spec is None else "A test guest"
    )
    page = build.instance or build.hypervisor
    return Words(build.hypervisor.name, f"{guest} {happened}", page.get_absolute_url(), status)
