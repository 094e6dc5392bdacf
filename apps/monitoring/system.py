"""All that the system page shows."""

from dataclasses import dataclass

from apps.alerts.health import why_alerting_is_down
from apps.core import sight
from apps.core.models import Restore
from apps.monitoring import readings
from trimtab_agent import __version__


@dataclass(frozen=True)
class System:
    version: str
    cannot_tell: str
    database: readings.Database
    broker: str
    processes: list[readings.Process]
    queues: list[readings.Queue]
    sync: readings.Sync
    deliveries: list[readings.Deliveries]
    alerting_problem: str
    deadman: readings.Deadman
    restore_held: bool


def read_system() -> System:
    problem = why_alerting_is_down()
    return System(
        version=__version__,
        cannot_tell=sight.why_blind(),
        database=readings.database(),
        broker=readings.broker(),
        processes=readings.processes(),
        queues=readings.job_queues(),
        sync=readings.sync(),
        deliveries=readings.deliveries(),
        alerting_problem=problem,
        deadman=readings.deadman(bool(problem)),
        restore_held=Restore.holding() is not None,
    )
