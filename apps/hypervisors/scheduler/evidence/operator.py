"""What an operator can do to the evidence."""

from msgspec.structs import replace

from apps.hypervisors.scheduler.evidence.records import Changes, Draft, Evidence, HostRecord, Trial
from apps.hypervisors.scheduler.evidence.upkeep import note, probe_by

CLEARED = "Cleared by an operator"


def host_joined(host: str) -> Changes:
    """A new host is on probation until its first success."""
    return Changes(hosts={host: HostRecord(probation=True)})


def probe_host(evidence: Evidence, host: str, now: float) -> Changes:
    draft = Draft(evidence)
    record = draft.host(host)
    probe_by(record, now)
    record.trial = record.trial and replace(record.trial, due=now)
    return draft.changes()


def clear_host(host: str, now: float) -> Changes:
    """Forgets all that is against it, a canary in flight included. Test builds will show if that was a mistake."""
    record = HostRecord(probation=True, trial=Trial(now))
    note(record, now, CLEARED)
    return Changes(hosts={host: record})


def clear_tenant(tenant: str) -> Changes:
    """Lifts its quarantines and its throttle."""
    return Changes(tenants={tenant: None})
