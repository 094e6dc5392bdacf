"""Nova's own filters and weighers, with its default settings, over hosts like ours. Needs `pip install nova`."""

import uuid
from collections.abc import Callable
from typing import Any

import nova.conf
from nova import objects
from oslo_utils import timeutils

from apps.hypervisors.scheduler.inputs import Host, Resources


def nova_decider(hosts: list[Host], size: Resources) -> Callable[[], list[Any]]:
    """The function that it returns filters and weighs once. Database, Placement and RPC are no part of that."""
    objects.register_all()
    from nova.scheduler import filters, host_manager, weights  # they need the objects registered

    config = nova.conf.CONF
    config([], project="nova", default_config_files=[], default_config_dirs=[])
    config.set_override("service_down_time", 10**6)  # nothing sends heartbeats here
    chosen = config.filter_scheduler
    filtering, weighing = filters.HostFilterHandler(), weights.HostWeightHandler()
    classes = {each.__name__: each for each in filtering.get_matching_classes(chosen.available_filters)}
    enabled = [classes[name]() for name in chosen.enabled_filters]
    weighers = [each() for each in weighing.get_matching_classes(chosen.weight_classes)]
    states = [_fill(host_manager.HostState(host.name, host.name, "cell"), host) for host in hosts]
    spec = _spec(size)
    return lambda: weighing.get_weighed_objects(weighers, filtering.get_filtered_objects(enabled, states, spec), spec)


def _fill(state: Any, host: Host) -> Any:
    state.uuid = str(uuid.uuid4())
    state.total_usable_ram_mb = host.capacity.memory_mb
    state.free_ram_mb = host.capacity.memory_mb - host.used.memory_mb
    state.vcpus_total, state.vcpus_used = host.capacity.vcpus, host.used.vcpus
    state.total_usable_disk_gb = host.capacity.disk_gb
    state.free_disk_mb = (host.capacity.disk_gb - host.used.disk_gb) * 1024
    state.num_io_ops = host.building
    state.cpu_allocation_ratio, state.ram_allocation_ratio, state.disk_allocation_ratio = 4.0, 1.0, 1.0
    state.hypervisor_type, state.hypervisor_version = "QEMU", 7_002_000
    state.supported_instances, state.stats = [("x86_64", "kvm", "hvm")], {}
    now = timeutils.utcnow()
    state.service = {
        "disabled": host.maintenance,
        "forced_down": not host.alive,
        "last_seen_up": now,
        "created_at": now,
        "host": host.name,
    }
    return state


def _spec(size: Resources) -> Any:
    flavor = objects.Flavor(
        memory_mb=size.memory_mb, vcpus=size.vcpus, root_gb=size.disk_gb, ephemeral_gb=0, swap=0, extra_specs={}
    )
    return objects.RequestSpec(
        flavor=flavor,
        image=objects.ImageMeta(properties=objects.ImageMetaProps()),
        instance_uuid=str(uuid.uuid4()),
        instance_group=None,
        scheduler_hints={},
        pci_requests=None,
        numa_topology=None,
        availability_zone=None,
        project_id="tenant",
    )
