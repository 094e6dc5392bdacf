from apps.core.jobs import job
from apps.operations import retention


@job
def expire_history() -> None:
    retention.expire_history()
