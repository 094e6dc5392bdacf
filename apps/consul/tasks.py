from apps.consul import polling, reporting
from apps.core.jobs import job


@job(every=1)
def poll_clusters() -> None:
    polling.poll_due_clusters()


@job(every=2)
def report_findings() -> None:
    if not reporting.is_idle():
        reporting.report_findings()
