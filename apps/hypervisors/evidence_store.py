"""The evidence policy's records, to and from the database."""

from collections.abc import Iterable, Mapping

import msgspec
from django.db.models import Q
from django.utils import timezone
from msgspec.structs import replace

from apps.core.changes import touch
from apps.hypervisors.models import EvidenceRecord
from apps.hypervisors.scheduler.evidence.records import (
    Changes,
    Evidence,
    FleetRecord,
    HostRecord,
    ImageRecord,
    TenantRecord,
)
from apps.hypervisors.scheduler.inputs import Job

EVIDENCE_TOPIC = "evidence/"  # then a host's name
Kind = EvidenceRecord.Kind


def host_records(names: Iterable[str] | None = None) -> dict[str, HostRecord]:
    rows = EvidenceRecord.objects.filter(kind=Kind.HOST)
    rows = rows if names is None else rows.filter(subject__in=names)
    return msgspec.convert(dict(rows.values_list("subject", "data")), dict[str, HostRecord])


def load(job: Job | None = None, hosts: dict[str, HostRecord] | None = None) -> Evidence:
    """All that bears on the job. Pass `hosts` if they are at hand."""
    about_job = Q(kind=Kind.IMAGE, subject=job.image) | Q(kind=Kind.TENANT, subject=job.tenant) if job else Q()
    return _load(about_job, host_records() if hosts is None else hosts)


def load_tenants(hosts: dict[str, HostRecord]) -> Evidence:
    """Every tenant's record. An image leaves it on booting, so the images' own are not needed."""
    return _load(Q(kind=Kind.TENANT), hosts)


def load_images(keys: Iterable[str], hosts: dict[str, HostRecord]) -> Evidence:
    return _load(Q(kind=Kind.IMAGE, subject__in=list(keys)), hosts)


def _load(wanted: Q, hosts: dict[str, HostRecord]) -> Evidence:
    evidence = Evidence(hosts=hosts)
    rows = EvidenceRecord.objects.filter(Q(kind=Kind.FLEET) | wanted).values_list("kind", "subject", "data")
    for kind, subject, data in rows:
        if kind == Kind.FLEET:
            evidence.fleet = msgspec.convert(data, FleetRecord)
        elif kind == Kind.IMAGE:
            evidence.images[subject] = msgspec.convert(data, ImageRecord)
        else:
            evidence.tenants[subject] = msgspec.convert(data, TenantRecord)
    return evidence


def store(changes: Changes) -> None:
    """Within `writing`."""
    _store(Kind.FLEET, {"": changes.fleet} if changes.fleet else {})
    _store(Kind.HOST, {name: record and _dated(record) for name, record in changes.hosts.items()})
    _store(Kind.IMAGE, changes.images)
    _store(Kind.TENANT, changes.tenants)
    touch(*(EVIDENCE_TOPIC + name for name in changes.hosts))


def _dated(record: HostRecord) -> HostRecord:
    now = timezone.now().timestamp()
    return replace(
        record,
        points=tuple(replace(each, date=each.date or now) for each in record.points),
        notes=tuple(replace(each, date=each.date or now) for each in record.notes),
    )


def _store(kind: str, records: Mapping[str, object]) -> None:
    if gone := [subject for subject, record in records.items() if record is None]:
        EvidenceRecord.objects.filter(kind=kind, subject__in=gone).delete()
    kept = [
        EvidenceRecord(kind=kind, subject=subject, data=msgspec.to_builtins(record))
        for subject, record in records.items()
        if record is not None
    ]
    EvidenceRecord.objects.bulk_create(
        kept, update_conflicts=True, update_fields=["data"], unique_fields=["kind", "subject"]
    )
