from apps.consul import polling, reporting
from apps.consul.models import WATCHED_TOPIC, Cluster
from apps.core.jobs import job, soon_if


@job(every=15, topics=[WATCHED_TOPIC])
def poll_clusters() -> float | None:
    if is_watching := Cluster.objects.exists():
        polling.poll_due_clusters()
    return soon_if(is_watching)


@job(every=15, topics=[WATCHED_TOPIC])
def report_findings() -> float | None:
    """Looks come as steadily as heartbeats, and like them move no topic."""
    if reporting.is_idle():
        return None
    reporting.report_findings()
    return 2
