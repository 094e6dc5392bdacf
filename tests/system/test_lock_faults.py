"""benchmarks/lock_faults.py is the longer run."""

import pytest

from tests.support.lock_run import FAULTS, LockRun


@pytest.mark.both_stacks
def test_a_lock_never_has_two_holders_and_no_write_is_lost(own_server):
    server = own_server(workers=2, HEARTBEAT=1).start()  # so it calls an agent silent before that agent can know
    with LockRun(server) as run:
        struck = {fault: run.inflict(fault)[0] for fault in FAULTS}

        assert run.finish() == []

    cut_off = struck["partition"]
    lost = [entry["text"] for entry in server.rows(f"hosts/{cut_off.agent.name}/timeline", kind="lock")]
    assert f'The session "{cut_off.name}" lost the lock "run/lock": its agent fell silent or was revoked.' in lost
