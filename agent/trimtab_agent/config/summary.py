"""The configuration's part of `trimtab-agent status`."""

from trimtab_agent.config import journal, memory, pauses
from trimtab_agent.config.folder import ConfigData
from trimtab_agent.config.outbox import Outbox
from trimtab_agent.runtime.status import ConfigStatus


def summarise(folder: ConfigData) -> ConfigStatus:
    assigned, orders = memory.last_assignment(folder), memory.orders(folder)
    return ConfigStatus(
        environment=assigned.environment,
        rollout=assigned.rollout,
        revision=assigned.revision,
        noop=bool(orders and orders.noop),
        environment_pause=orders.paused if orders else "",
        pause=pauses.current(folder),
        last_run=journal.last_run(folder),
        reports_waiting=len(Outbox(folder)),
    )
