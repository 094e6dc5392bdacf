"""Real workers, whole and split, under a flood of messages."""

import contextlib

import pytest

from apps.core import queues
from tests.support.compute import add_hypervisor, launch, reach, upload
from tests.support.fleet import unique
from tests.support.waiting import until

FLOOD = """
import itertools, time
from project.celery import call
for count, task in enumerate(itertools.cycle({tasks})):
    call(task)
    time.sleep(0.002)
    if count == 100:
        print("flooding", flush=True)
"""


@contextlib.contextmanager
def flooded(server, queue):
    tasks = [task for task in queues.schedule() if queues.queue_of(task) == queue]
    flood = server.process("manage", "shell", "-c", FLOOD.format(tasks=tasks))
    flood.log.unlink(missing_ok=True)
    try:
        flood.start()
        until(lambda: "flooding" in flood.output(), "the flood")
        yield
        assert flood.running, flood.output()
    finally:
        flood.stop()


def ask_for_mail(server):
    address = f"{unique('queues')}@example.org"
    route = server.api("POST", "alert-routes/", {"name": unique("route"), "recipients": [address]})
    server.api("POST", f"alert-routes/{route['id']}/test/")
    server.api("PATCH", f"alert-routes/{route['id']}/", {"kinds": ["rollout.halted"]})
    return address


@pytest.mark.both_stacks
def test_a_flood_in_one_queue_starves_no_other_and_workers_can_be_split(own_server, smtp):
    server = own_server(EMAIL_URL=smtp.url)
    whole, server.worker = server.worker, server.process("worker", "--queues", "builds,anti-entropy,default")
    server.start_web()
    server.worker.start()
    server.beat.start()
    add_hypervisor(server)
    address, image = ask_for_mail(server), upload(server)
    instance = launch(server, image)
    reach(server, instance, "unknown")  # built, but no good news counts while a queue is unserved

    expected = dict.fromkeys(queues.ALL, "ok") | {"alerts": "no pulse"}
    until(lambda: server.http.get("/healthz/full").json()["queues"] == expected, "the other queues' pulses")
    assert (server.is_healthy("/healthz/full"), smtp.mail_for(address)) == (False, [])

    server.worker.stop()
    server.worker = whole.start()
    until(lambda: smtp.mail_for(address) and server.is_healthy("/healthz/full"), "the mail that waited")
    reach(server, instance, "running")
    with flooded(server, queues.ANTI_ENTROPY):
        address = ask_for_mail(server)
        reach(server, launch(server, upload(server)), "running")
        until(lambda: smtp.mail_for(address), "a mail amid the flood")


@pytest.mark.both_stacks
def test_commits_alone_take_a_failed_check_to_the_mailbox(own_server, smtp):
    address = f"{unique('woken')}@example.org"
    server = own_server(EMAIL_URL=smtp.url, ALERT_TO=address, ALERT_GRACE=0).start()
    agent = server.agent()
    agent.add("web")
    server.beat.stop()

    agent.mark("fail", "web")

    (mail,) = until(lambda: smtp.mail_for(address), "a mail with no beat")
    assert "web" in mail["Subject"]


def test_a_queue_that_does_not_exist_is_refused(own_server):
    worker = own_server().process("worker", "--queues", "builds,alert")

    assert worker.start().wait() == 2
    assert "'alert' is not a queue. They are builds, anti-entropy, alerts, default." in worker.output()
