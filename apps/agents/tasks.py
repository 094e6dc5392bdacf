from apps.agents import watching
from apps.core import queues
from apps.core.jobs import job


@job(every=1, queue=queues.ANTI_ENTROPY)
def watch_agents() -> None:
    watching.watch_agents()
