"""Several of each process, on PostgreSQL and Redis. benchmarks/faults.py is the longer run."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cluster import running_cluster
from tests.support.fault_run import FAULTS, FaultRun
from tests.support.waiting import until

pytestmark = [pytest.mark.production_only, pytest.mark.xdist_group("cluster")]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


def test_web_processes_agree(cluster):
    for one, other in (cluster.webs, cluster.webs[::-1]):
        token = one.token("anything")
        assert other.api("GET", f"tokens/{token.id}/")["policies"] == [token.policy]
        index = other.call("GET", "health/service/anything", token).raise_for_status().headers["X-Consul-Index"]

        with ThreadPoolExecutor() as pool:
            parked = pool.submit(other.call, "GET", f"health/service/anything?index={index}&wait=10m", token)
            until(lambda: other.api("GET", f"tokens/{token.id}/")["last_used_at"], "its first use")  # noqa: B023
            assert not parked.done()
            one.delete(token)
            assert other.call("GET", "health/service/anything?consistent", token).status_code == 403
            assert parked.result().status_code == 403


def test_nothing_is_lost_or_built_twice_when_each_part_is_killed_in_turn(cluster):
    with FaultRun(cluster, seed=1) as run:
        for fault in run.in_seeded_order(FAULTS):
            run.inflict(fault)

        assert run.settle() == []
