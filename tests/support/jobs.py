from apps.services import tasks


def judge_services():
    """The two jobs that a change of a host wakes, one through the other."""
    tasks.anti_entropy()
    tasks.watch_health()
