from apps.core.jobs import job, soon_if
from apps.openstack import polling
from apps.openstack.cures import runner
from apps.openstack.cures.models import TEST_BOOTS_TOPIC
from apps.openstack.models import CLOUDS_TOPIC


@job(every=15, topics=[CLOUDS_TOPIC])
def poll_clouds() -> float | None:
    return soon_if(polling.start_due_polls())


@job(every=15, topics=[TEST_BOOTS_TOPIC])
def run_test_boots() -> float | None:
    return soon_if(runner.start_due_steps())
