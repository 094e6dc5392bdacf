from apps.core import queues
from apps.core.jobs import job
from apps.services.anti_entropy import Rounds, follow_changes
from apps.services.health import report_health

_rounds = Rounds()


@job(every=1, queue=queues.ANTI_ENTROPY)
def anti_entropy() -> None:
    follow_changes()
    report_health()


@job(every=10, queue=queues.ANTI_ENTROPY)
def make_rounds() -> None:
    _rounds.take_turn()
