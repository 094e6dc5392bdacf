"""The weigher alone, loaded and forked as nova-scheduler does it. The worker answers GET /A,B with each host's weight.

Usage: python -m tests.support.nova.rig.weighing eventlet|threading PORT NOVA_CONF
"""

import json
import sys
import threading
from types import SimpleNamespace


def main():
    backend, port, conf = sys.argv[1:]
    del sys.argv[1:]
    from nova import monkey_patch

    monkey_patch.patch(backend)
    from wsgiref.simple_server import make_server

    from nova.conf import CONF
    from nova.scheduler import weights
    from oslo_log import log
    from oslo_service import service

    log.register_options(CONF)
    CONF([], default_config_files=[conf], default_config_dirs=[])
    log.setup(CONF, "nova")
    handler = weights.HostWeightHandler()
    weighers = [each() for each in handler.get_matching_classes(CONF.filter_scheduler.weight_classes)]

    def answer(environ, start_response):
        hosts = [SimpleNamespace(host=key, nodename=key) for key in environ["PATH_INFO"][1:].split(",")]
        weighed = handler.get_weighed_objects(weighers, hosts, None)
        start_response("200 OK", [])
        return [json.dumps({each.obj.host: each.weight for each in weighed}).encode()]

    class Worker(service.Service):
        def start(self):
            threading.Thread(target=make_server("127.0.0.1", int(port), answer).serve_forever, daemon=True).start()

    launcher = service.ProcessLauncher(CONF)
    launcher.launch_service(Worker(), workers=1)
    launcher.wait()


main()
