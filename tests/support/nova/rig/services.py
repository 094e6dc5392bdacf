"""Nova's API, conductor, scheduler and compute services, all in this process."""

import sys
import time
import uuid

import eventlet.wsgi
from nova import config, context, exception, objects
from nova.db import migration
from nova.virt import node
from oslo_log import log
from paste import deploy

from tests.support.nova.rig.plan import FLAVORS
from tests.support.nova.rig.pooling import keep_connections

HOST_SIZE = (64, 262144, 4096)  # vCPUs, MiB, GiB


def listen(port):
    return eventlet.listen(("127.0.0.1", port), reuse_port=False)


class Services:
    def __init__(self, plan):
        """Does all that needs neither Keystone nor Placement."""
        self.plan, self.computes, self.guests = plan, {}, {}
        self.stopped, self.host_modes, self.image_modes = set(), {}, {}
        keep_connections()
        objects.register_all()
        config.parse_args(["nova"], default_config_files=[str(plan.folder / "nova.conf")])
        log.setup(config.CONF, "nova")
        migration.db_sync(database="api")
        migration.db_sync(database="main")
        (plan.folder / "cell0.db").write_bytes((plan.folder / "cell1.db").read_bytes())
        admin = context.get_admin_context()
        self.cells = [
            objects.CellMapping(
                admin,
                uuid=str(key),
                name=name,
                transport_url="fake:/",
                database_connection=f"sqlite:///{plan.folder}/{name}.db",
            )
            for name, key in (("cell0", objects.CellMapping.CELL0_UUID), ("cell1", uuid.uuid4()))
        ]
        for cell in self.cells:
            cell.create()
        for name, (vcpus, ram, disk) in FLAVORS.items():
            objects.Flavor(admin, name=name, flavorid=name, vcpus=vcpus, memory_mb=ram, root_gb=disk).create()
        # Hosts share one state folder, so no host can keep an identity file in it.
        node.read_local_node_uuid = lambda: str(uuid.UUID(int=1))

    def start(self):
        from nova import service  # it needs the objects registered

        api = deploy.loadapp(f"config:{sys.prefix}/etc/nova/api-paste.ini", "osapi_compute")
        eventlet.spawn(eventlet.wsgi.server, listen(self.plan.ports["compute"]), api, log_output=False)
        service.Service.create(binary="nova-conductor").start()
        self.scheduler = service.Service.create(binary="nova-scheduler")
        self.scheduler.start()
        for host in self.plan.hosts:
            self.start_compute(host)
            objects.HostMapping(context.get_admin_context(), host=host, cell_mapping=self.cells[1]).create()

    def running(self):
        return {host: compute for host, compute in self.computes.items() if host not in self.stopped}

    def start_compute(self, host):
        from nova import service
        from nova.compute import rpcapi

        compute = service.Service.create(host=host, binary="nova-compute", topic_alt=rpcapi.RPC_TOPIC_ALT)
        driver = compute.manager.driver
        driver.vcpus, driver.memory_mb, driver.local_gb = HOST_SIZE
        driver.instances, driver.resources = self.guests.setdefault(host, ({}, type(driver.resources)(*HOST_SIZE)))
        self._add_faults(host, compute, driver)
        self.computes[host] = compute
        compute.start()
        self.stopped.discard(host)

    def stop_compute(self, host):
        if host not in self.stopped:
            self.stopped.add(host)
            compute = self.computes[host]
            compute.tg.stop_timers()
            compute.rpcserver.stop()
            compute.rpcserver_alt.stop()

    def _add_faults(self, host, compute, driver):
        real_spawn, real_destroy = driver.spawn, driver.destroy

        def hang():
            while self.host_modes.get(host) == "hang" and self.computes[host] is compute:
                time.sleep(0.2)
            if self.computes[host] is not compute:
                eventlet.Event().wait()  # work begun by a service since restarted never ends

        def spawn(request, instance, *args, **kwargs):
            hang()
            image_mode = self.image_modes.get(instance.image_ref)
            if image_mode == "abort":
                raise exception.ImageUnacceptable(image_id=instance.image_ref, reason="corrupt")
            if "fail" in (image_mode, self.host_modes.get(host)):
                raise RuntimeError("the guest did not start")  # gives away neither cause
            return real_spawn(request, instance, *args, **kwargs)

        def destroy(*args, **kwargs):
            hang()
            return real_destroy(*args, **kwargs)

        driver.spawn, driver.destroy = spawn, destroy
