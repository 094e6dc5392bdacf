from apps.core.jobs import job, soon_if
from apps.openstack import polling
from apps.openstack.models import CLOUDS_TOPIC


@job(every=15, topics=[CLOUDS_TOPIC])
def poll_clouds() -> float | None:
    return soon_if(polling.start_due_polls())
