from apps.hypervisors.models.hypervisors import Hypervisor, Order, PenaltySample
from apps.hypervisors.models.images import Image
from apps.hypervisors.models.install import Install
from apps.hypervisors.models.instances import Attempt, Console, Instance
from apps.hypervisors.models.policy import EvidenceRecord, SchedulerSettings

__all__ = [
    "Attempt",
    "Console",
    "EvidenceRecord",
    "Hypervisor",
    "Image",
    "Install",
    "Instance",
    "Order",
    "PenaltySample",
    "SchedulerSettings",
]
