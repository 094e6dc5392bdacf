"""What an operator can do to the evidence."""

from apps.hypervisors.scheduler.evidence.records import Changes, Draft, Evidence, HostRecord
from apps.hypervisors.scheduler.evidence.upkeep import note, probe_by


def host_joined(host: str) -> Changes:
    """A new host is on probation until its first success."""
    return Changes(hosts={host: HostRecord(probation=True)})


def probe_host(evidence: Evidence, host: str, now: float) -> Changes:
    draft = Draft(evidence)
    probe_by(draft.host(host), now)
    return draft.changes()


def clear_host(host: str, now: float) -> Changes:
    """Forgets all that is against it, a canary in flight included. Probation limits the cost of a mistake."""
    record = HostRecord(probation=True)
    note(record, now, "Cleared by an operator")
    return Changes(hosts={host: record})


def clear_tenant(tenant: str) -> Changes:
    """Lifts its quarantines and its throttle."""
    return Changes(tenants={tenant: None})
