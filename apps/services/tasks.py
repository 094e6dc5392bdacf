from apps.core.jobs import job
from apps.services.anti_entropy import Rounds, follow_changes
from apps.services.health import report_health

_rounds = Rounds()


@job
def anti_entropy() -> None:
    follow_changes()
    _rounds.take_turn()
    report_health()
