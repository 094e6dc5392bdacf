from apps.core.jobs import job
from apps.hypervisors.images import judging, store


@job
def check_images() -> None:
    judging.judge_waiting()
    store.sweep()
