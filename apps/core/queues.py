"""The jobs, how often beat calls each, and the queue that it goes in."""

SECONDS_BETWEEN = {
    "apps.agents.tasks.watch_agents": 1,
    "apps.services.tasks.anti_entropy": 1,
    "apps.services.tasks.make_rounds": 10,
    "apps.environments.tasks.watch_environments": 1,
    "apps.environments.tasks.watch_runs": 10,
    "apps.environments.tasks.erase_secrets": 120,
    "apps.environments.tasks.expire_runs": 600,
    "apps.hypervisors.tasks.schedule": 2,
    "apps.hypervisors.tasks.watch_hypervisors": 1,
    "apps.consul.tasks.poll_clusters": 1,
    "apps.consul.tasks.report_findings": 2,
    "apps.puppet.tasks.read_reports": 5,
    "apps.puppet.tasks.watch_nodes": 5,
    "apps.alerts.tasks.plan_alerts": 1,
    "apps.alerts.tasks.send_alerts": 2,
    "apps.hypervisors.images.tasks.check_images": 10,
    "apps.operations.tasks.expire_history": 3600,
}
BUILDS, ANTI_ENTROPY, ALERTS, DEFAULT = ALL = ("builds", "anti-entropy", "alerts", "default")
_BY_MODULE = {
    "apps.hypervisors.tasks": BUILDS,
    "apps.agents.tasks": ANTI_ENTROPY,
    "apps.services.tasks": ANTI_ENTROPY,
    "apps.alerts.tasks": ALERTS,
}


def queue_of(task: str) -> str:
    return _BY_MODULE.get(task.rpartition(".")[0], DEFAULT)
