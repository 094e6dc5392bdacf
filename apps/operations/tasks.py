from apps.core.jobs import job
from apps.operations import retention


@job(every=3600)
def expire_history() -> None:
    retention.expire_history()
