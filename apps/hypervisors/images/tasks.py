from apps.core.jobs import job
from apps.hypervisors.images import states, store


@job(every=10, topics=[states.UPLOADS_TOPIC], rest=0.1)
def check_images() -> None:
    states.check_waiting()
    states.look_for_files()
    states.check_older()
    store.sweep()
