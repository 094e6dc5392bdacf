"""benchmarks/lock_faults.py is the longer run."""

import pytest

from tests.support.lock_run import FAULTS, LockRun
from tests.support.waiting import until


@pytest.mark.both_stacks
def test_a_lock_never_has_two_holders_and_no_write_is_lost(own_server):
    server = own_server(workers=2, HEARTBEAT=1).start()  # so it calls an agent silent before that agent can know

    def is_lost_to_a_partition():
        """On a busy machine the holder can have let go before the cut, and the cause can be its TTL."""
        holder, _ = run.inflict("partition")
        timeline = server.rows(f"hosts/{holder.agent.name}/timeline", kind="lock")
        return any(f'The session "{holder.name}" lost the lock "run/lock"' in entry["text"] for entry in timeline)

    with LockRun(server) as run:
        until(is_lost_to_a_partition, "a lost lock on its host's timeline")
        for fault in FAULTS:
            if fault != "partition":
                run.inflict(fault)

        assert run.finish() == []
