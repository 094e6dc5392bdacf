from apps.core.jobs import job
from apps.hypervisors.images import judging, states, store


@job(every=10)
def check_images() -> None:
    judging.judge_waiting()
    states.look_for_files()
    judging.judge_older()
    store.sweep()
