from apps.agents.models import HOST_TOPIC
from apps.core.jobs import job, soon_if
from apps.environments.models import RULES_TOPIC
from apps.puppet.models import WaitingReport
from apps.puppet.reports import backlog, node_findings, receiving, silence, unreadable


@job(every=15, topics=[receiving.WAITING_TOPIC], rest=0.1)
def read_reports() -> float | None:
    backlog.read_waiting()
    return soon_if(WaitingReport.objects.exists())


@job(every=15, topics=[HOST_TOPIC, RULES_TOPIC], rest=2)
def watch_nodes() -> None:
    silence.watch()
    node_findings.follow_hosts_and_rules()
    unreadable.expire()
