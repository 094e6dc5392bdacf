from apps.agents import watching
from apps.core.jobs import job


@job
def watch_agents() -> None:
    watching.watch_agents()
