"""From an HTTP request for an instance to its committed claim, through a real web process, broker and worker.

    .venv/bin/python -m benchmarks.claim_speed [--hosts N] [--rounds N]

Set TRIMTAB_TEST_STACK=production for PostgreSQL and Redis. Exits 1 if the median misses the target.
"""

import argparse
import http.client
import json
import os
import random
import statistics
import sys
import time
from uuid import uuid4

from benchmarks.servers import running_server
from project.commands.processes import set_up
from tests.support.fleet import Server
from trimtab_agent.shared.canary import boot_sector

TARGET_SECONDS = 0.05
INSTANCES_A_HOST = 40


def fill(hosts: int) -> None:
    """The hypervisors are rows only. Their heartbeats are dated ahead, so that they stay alive."""
    from django.db import connection
    from django.utils import timezone

    from apps.access.models import Tenant
    from apps.agents.models import Agent, Environment, Host
    from apps.core.actor import SYSTEM
    from apps.core.changes import touch, writing
    from apps.hypervisors import evidence_store
    from apps.hypervisors.images.actions import add_image
    from apps.hypervisors.images.states import check_image
    from apps.hypervisors.models import Attempt, Hypervisor, Image, Instance
    from apps.hypervisors.scheduler.evidence.operator import host_joined

    now, environment, tenant = timezone.now(), Environment.default(), Tenant.default()
    capacity = {"vcpus": 64, "memory_mb": 262_144, "disk_gb": 4096, "disk_free_gb": 4096}
    image = Image(name="image", format="raw")
    add_image(image, boot_sector(), actor=SYSTEM)
    check_image(image)
    size = {"tenant": tenant, "image": image, "vcpus": 1, "memory_mb": 2048, "disk_gb": 20, "state": "running"}
    for number in range(hosts):
        with writing():
            host = Host.objects.create(name=f"hv-{number}", environment=environment)
            agent = Agent.objects.create(id=uuid4(), host=host, session="s")
            row = Hypervisor.objects.create(host=host, agent=agent, admitted=True, **capacity)
            names = (f"vm-{number}-{each}" for each in range(INSTANCES_A_HOST))
            instances = Instance.objects.bulk_create(Instance(name=name, hypervisor=row, **size) for name in names)
            claim = {"hypervisor": row, "outcome": "built", "claims": True, "power": "running", "started_at": now}
            Attempt.objects.bulk_create(Attempt(instance=each, **claim) for each in instances)
            evidence_store.store(host_joined(host.name))
            touch(row.topic)
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")  # as a database that grew over months would have been


def claim_seconds(server: Server, web: http.client.HTTPConnection) -> float:
    from django.db import connection

    body = json.dumps({"name": uuid4().hex, "image": "image", "vcpus": 2, "memory_mb": 4096})
    headers = {"Authorization": f"Bearer {server.admin_secret}", "Content-Type": "application/json"}
    began = time.monotonic()
    web.request("POST", "/api/v1/instances/", body, headers)
    key = json.load(web.getresponse())["id"].replace("-", "")
    with connection.cursor() as cursor:
        while time.monotonic() < began + 60:
            cursor.execute("SELECT 1 FROM hypervisors_attempt WHERE instance_id = %s", [key])
            if cursor.fetchone():
                return time.monotonic() - began
            time.sleep(0.003)  # asking more often would take a core from the server
    raise TimeoutError("No claim was made.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hosts", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=200)
    arguments = parser.parse_args()
    with running_server() as server:
        os.environ |= server.env | {"TRIMTAB_DATA": str(server.data), "DJANGO_SETTINGS_MODULE": "project.settings"}
        set_up()
        server.worker.stop()
        fill(arguments.hosts)
        server.worker.start()
        web, seconds = http.client.HTTPConnection("127.0.0.1", server.port), []
        first = claim_seconds(server, web)
        for _ in range(arguments.rounds):
            time.sleep(random.uniform(0.05, 0.25))  # so that requests meet every phase of the other jobs
            seconds.append(claim_seconds(server, web))
    median, p90 = statistics.median(seconds), statistics.quantiles(seconds, n=10)[-1]
    print(f"Median {median * 1000:.0f} ms, 90% within {p90 * 1000:.0f} ms, slowest {max(seconds) * 1000:.0f} ms.")
    print(f"The first, while the worker starts and loads the fleet: {first:.1f} s.")
    return int(median > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
