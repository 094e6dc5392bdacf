"""Keystone and Placement. Each needs a process of its own, since OpenStack's settings are global."""

import gc
import os
import sys
import threading
import uuid
from pathlib import Path
from wsgiref.simple_server import WSGIServer, make_server

from tests.support.nova.rig.plan import PROJECTS, REGION, Plan
from tests.support.nova.rig.pooling import keep_connections


def keystone_app(plan):
    from cryptography.fernet import Fernet
    from keystone import server
    from keystone.cmd.bootstrap import Bootstrapper
    from keystone.common.sql import upgrades
    from keystone.server.flask.application import application_factory
    from keystone.server.flask.core import setup_app_middleware

    (plan.folder / "keys").mkdir(mode=0o700)
    (plan.folder / "keys/0").write_bytes(Fernet.generate_key())
    server.configure(config_files=[str(plan.folder / "keystone.conf")])
    upgrades.offline_sync_database_to_version()
    first = Bootstrapper()
    first.admin_username = first.project_name = first.admin_role_name = "admin"
    first.admin_password = plan.password
    first.service_name, first.region_id = "keystone", REGION
    first.public_url = first.internal_url = plan.url("identity")
    first.bootstrap()
    _populate(plan, first)
    return setup_app_middleware(application_factory("public"))


def _populate(plan, first):
    from keystone.common.provider_api import ProviderAPIs as apis

    def add(create, **fields):
        key = uuid.uuid4().hex
        create(key, {"id": key, "enabled": True, **fields})
        return key

    def add_user(name):
        user = {"name": name, "domain_id": "default", "enabled": True, "password": plan.password}
        return apis.identity_api.create_user(user)["id"]

    grant = apis.assignment_api.add_role_to_user_and_project
    for name in (*PROJECTS, "service"):
        project, user = add(apis.resource_api.create_project, name=name, domain_id="default"), add_user(name)
        for role in [first.admin_role_id, first.service_role_id] if name == "service" else [first.member_role_id]:
            grant(user, project, role)
    reader = add_user("reader")
    grant(reader, first.project_id, first.reader_role_id)
    apis.assignment_api.create_system_grant_for_user(reader, first.reader_role_id)
    addresses = {kind: plan.url(kind) for kind in ("compute", "placement")}
    addresses |= {"image": f"{plan.url('control')}/glance", "network": f"{plan.url('control')}/neutron"}
    for kind, url in addresses.items():
        service = add(apis.catalog_api.create_service, type=kind, name=kind)
        for interface in ("public", "internal"):
            add(apis.catalog_api.create_endpoint, service_id=service, url=url, interface=interface, region_id=REGION)


def placement_app(plan):
    from placement import wsgi

    os.environ["OS_PLACEMENT_CONFIG_DIR"] = str(plan.folder)
    return wsgi.init_application()


def _leave_with_parent():
    sys.stdin.read()
    os._exit(0)


def main():
    service, folder = sys.argv[1:]
    del sys.argv[1:]  # OpenStack's libraries read the command line too
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    plan = Plan.load(Path(folder))
    keep_connections()
    gc.disable()  # a start makes many objects and frees few
    app = {"identity": keystone_app, "placement": placement_app}[service](plan)
    gc.freeze()
    gc.enable()
    WSGIServer.request_queue_size = 128
    server = make_server("127.0.0.1", plan.ports[service], app)
    print("ready", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
