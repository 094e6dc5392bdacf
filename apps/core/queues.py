"""The queues, and which job goes in which."""

BUILDS, ANTI_ENTROPY, ALERTS, DEFAULT = ALL = ("builds", "anti-entropy", "alerts", "default")
_BY_MODULE = {
    "apps.hypervisors.tasks": BUILDS,
    "apps.agents.tasks": ANTI_ENTROPY,
    "apps.services.tasks": ANTI_ENTROPY,
    "apps.alerts.tasks": ALERTS,
}


def queue_of(task: str) -> str:
    return _BY_MODULE.get(task.rpartition(".")[0], DEFAULT)
