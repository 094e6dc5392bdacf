"""Two rounds on each stack. benchmarks/promise.py is the whole run."""

import pytest

from tests.support.programs import PRODUCTION
from tests.support.promise.hosts import running_fleet
from tests.support.promise.installs import embedded, production
from tests.support.promise.run import PromiseRun, Score


@pytest.mark.both_stacks
def test_every_fault_is_reported_and_nothing_else_while_trimtab_is_disturbed(tmp_path):
    stack, disturbances = (
        (production, ["freeze", "read_only"]) if PRODUCTION else (embedded, ["crash_loop", "refused_mail"])
    )

    with stack(tmp_path) as install, running_fleet(install.server) as (hosts, image):
        assert PromiseRun(install, hosts, image, seed=1, slack=120).play(disturbances) == Score(faults=6)
