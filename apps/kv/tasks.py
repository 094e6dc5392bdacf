from apps.core import queues
from apps.core.jobs import job, soon_if
from apps.kv import countdowns, reaping
from apps.kv.models.sessions import SESSIONS_TOPIC
from apps.kv.session_watch import SessionWatch
from trimtab_agent.shared.catalog import NODE_TOPIC

_watch = SessionWatch()


@job(every=10, topics=[NODE_TOPIC], queue=queues.ANTI_ENTROPY)
def watch_sessions() -> float | None:
    return soon_if(_watch.take_turn())


@job(every=10, topics=[SESSIONS_TOPIC], queue=queues.ANTI_ENTROPY)
def count_down() -> float | None:
    """Renewals move no topic, so it looks at each step of the clock."""
    return soon_if(countdowns.run_down())


@job(every=300)
def reap_tombstones() -> None:
    reaping.reap_tombstones()
