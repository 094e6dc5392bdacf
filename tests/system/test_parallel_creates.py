from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.compute import add_hypervisor, upload
from tests.support.programs import Process
from tests.support.waiting import until


@pytest.mark.production_only
def test_200_parallel_creates_with_three_workers_overbook_nothing_and_break_no_group_rule(own_server):
    server = own_server().start()
    workers = [Process(server.worker.command, server.folder / f"more-{n}.log", server.env).start() for n in range(2)]
    try:
        for _ in range(4):  # each has room for 12
            add_hypervisor(server, f"simulated://?vcpus=64&memory_mb={12 * 256}", "--reserved-memory", "0")
        image = upload(server)

        def create(number):
            group = {"anti_affinity": "db"} if number < 10 else {"affinity": "web"} if number < 15 else {}
            request = {"name": f"vm-{number}", "image": image, "vcpus": 1, "memory_mb": 256, **group}
            return server.api("POST", "instances/", request | {"idempotency_key": str(number)})["id"]

        with ThreadPoolExecutor(20) as pool:
            made = list(pool.map(create, sorted([*range(200), *range(20)])))

        def settled():
            return server.api("GET", "instances/?state=running&state=failed&page_size=1")["count"] == 200

        until(settled, "every request to end", 150)
        running = server.rows("instances", state="running")
    finally:
        for worker in workers:
            worker.stop()

    assert len(set(made)) == 200
    assert list(Counter(row["host"] for row in running).values()) == [12] * 4
    assert [row["memory_mb"]["used"] for row in server.rows("hypervisors")] == [12 * 256] * 4
    assert list(Counter(row["host"] for row in running if row["anti_affinity"]).values()) == [1] * 4
    assert list(Counter(row["host"] for row in running if row["affinity"]).values()) == [5]
