"""All that the system page shows."""

from dataclasses import dataclass

from apps.alerts.health import why_alerting_is_down
from apps.core import sight
from apps.core.models import Restore
from apps.monitoring import status
from trimtab_agent import __version__


@dataclass(frozen=True)
class System:
    version: str
    cannot_tell: str
    database: status.Database
    broker: str
    processes: list[status.Process]
    queues: list[status.Queue]
    sync: status.Sync
    deliveries: list[status.Deliveries]
    alerting_problem: str
    deadman: status.Deadman
    restore_held: bool


def read_system() -> System:
    problem = why_alerting_is_down()
    return System(
        version=__version__,
        cannot_tell=sight.why_blind(),
        database=status.database(),
        broker=status.broker(),
        processes=status.processes(),
        queues=status.job_queues(),
        sync=status.sync(),
        deliveries=status.deliveries(),
        alerting_problem=problem,
        deadman=status.deadman(bool(problem)),
        restore_held=Restore.holding() is not None,
    )
