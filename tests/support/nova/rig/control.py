"""The control API, which reaches into Nova's services, and stand-ins for Glance and Neutron on the same port."""

import json
import traceback
from types import SimpleNamespace

import eventlet.wsgi
from nova import context, objects
from oslo_concurrency import lockutils

from tests.support.nova.rig.services import listen


class Control:
    """POST /NAME with a JSON object calls `do_NAME`. `client.py` says what each is for."""

    def __init__(self, services):
        self.services = services

    def serve(self):
        eventlet.wsgi.server(listen(self.services.plan.ports["control"]), self._answer, log_output=False)

    def _answer(self, environ, start_response):
        path = environ["PATH_INFO"].strip("/")
        last = path.rpartition("/")[2]
        try:
            if path.startswith("neutron"):
                status, answer = "200 OK", {last.replace("-", "_"): []}  # no network exists
            elif path.startswith("glance"):
                status, answer = self._glance(path, last)
            else:
                status, answer = "200 OK", getattr(self, f"do_{path}")(**json.load(environ["wsgi.input"]))
        except Exception:
            status, answer = "500 Internal Server Error", traceback.format_exc()
        start_response(status, [("Content-Type", "application/json")])
        return [json.dumps(answer).encode()]

    def _glance(self, path, key):
        if path == "glance":  # the `openstack` command asks for its versions
            link = {"rel": "self", "href": f"{self.services.plan.url('control')}/glance/v2/"}
            return "200 OK", {"versions": [{"id": "v2.0", "status": "CURRENT", "links": [link]}]}
        image = {"id": key, "name": key, "status": "active", "visibility": "public", "size": 1}
        image |= {"disk_format": "raw", "container_format": "bare", "min_ram": 0, "min_disk": 0}
        if "/schemas/" in path:
            return "200 OK", {"name": "image", "properties": {name: {} for name in image}}
        return ("404 Not Found", {}) if self.services.image_modes.get(key) == "missing" else ("200 OK", image)

    def do_truth(self):
        nodes = objects.ComputeNodeList.get_all(context.get_admin_context())
        stored = {node.host: int(node.stats.get("failed_builds", 0)) for node in nodes}
        return {
            host: {
                "failed_builds": compute.manager.rt.stats[host].get("failed_builds", 0),
                "stored": stored[host],
                "broken": self.services.host_modes.get(host),
                "running": host not in self.services.stopped,
            }
            for host, compute in self.services.computes.items()
        }

    def do_settle(self, server):
        """A host updates its counter after the server's status, but before it lets go of the server's lock."""
        with lockutils.lock(server):
            truth = self.do_truth()
        for host, compute in self.services.running().items():
            if truth[host]["failed_builds"] != truth[host]["stored"]:
                compute.manager.update_available_resource(context.get_admin_context())

    def do_weights(self):
        manager = self.services.scheduler.manager.host_manager
        own = [each for each in manager.weighers if type(each).__name__ == "EvidenceWeigher"]
        hosts = [SimpleNamespace(host=host, nodename=host) for host in self.services.computes]
        return {each.obj.host: each.weight for each in manager.weight_handler.get_weighed_objects(own, hosts, None)}

    def do_image(self, image, mode):
        self.services.image_modes[image] = mode

    def do_host(self, host, mode):
        self.services.host_modes[host] = mode

    def do_stop(self, host):
        self.services.stop_compute(host)

    def do_periodic(self):
        for compute in self.services.running().values():
            compute.manager.update_available_resource(context.get_admin_context())

    def do_heartbeat(self):
        for compute in self.services.running().values():
            compute.service_ref.report_count += 1
            compute.service_ref.save()

    def do_archive(self):
        from nova.cmd import manage  # slow to import, and seldom needed

        manage.DbCommands().archive_deleted_rows(until_complete=True, purge=True, all_cells=True)

    def do_reset(self):
        services = self.services
        if services.stopped or "hang" in services.host_modes.values():
            raise RuntimeError("A test that stops or hangs a host needs a cloud of its own.")
        services.host_modes.clear()
        services.image_modes.clear()
        for cell in services.cells:
            with context.target_cell(context.get_admin_context(), cell) as admin:
                for server in objects.InstanceList.get_all(admin):
                    server.destroy()
        for host, compute in services.computes.items():
            driver = compute.manager.driver
            for guest in list(driver.instances):
                del driver.instances[guest]
            compute.manager.rt.build_succeeded(host)
        self.do_archive()
