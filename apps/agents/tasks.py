from apps.agents import failure_detector
from apps.core import queues
from apps.core.jobs import job


@job(every=1, queue=queues.ANTI_ENTROPY)
def watch_agents() -> None:
    """Silence makes no commit, and nor does the heartbeat that ends it."""
    failure_detector.watch_agents()
