from apps.core.jobs import job
from apps.puppet.reports import backlog, node_findings, silence, unreadable


@job(every=5)
def read_reports() -> None:
    backlog.read_waiting()


@job(every=5)
def watch_nodes() -> None:
    silence.watch()
    node_findings.follow_hosts_and_rules()
    unreadable.expire()
