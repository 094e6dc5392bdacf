from apps.core.jobs import job
from apps.puppet.reports import judging, reading, silence, unreadable


@job(every=5)
def read_reports() -> None:
    reading.read_waiting()


@job(every=5)
def watch_nodes() -> None:
    silence.watch()
    judging.follow_hosts_and_rules()
    unreadable.expire()
