"""Usage: python -m tests.support.nova.rig FOLDER, where the folder holds a saved `Plan`. SIGTERM stops it."""

import gc
import os
import subprocess
import sys
import traceback
from pathlib import Path

from tests.support.nova.rig.config import write_config
from tests.support.nova.rig.plan import Plan


def _start_side_service(plan, service):
    """It ends when its standard input closes, and so with this process."""
    command = [sys.executable, "-m", "tests.support.nova.rig.side_services", service, plan.folder]
    with (plan.folder / f"{service}.err").open("w") as errors:
        return subprocess.Popen(command, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors)


def main():
    plan = Plan.load(Path(sys.argv.pop()))
    write_config(plan)
    children = {service: _start_side_service(plan, service) for service in ("identity", "placement")}
    gc.disable()  # a start makes many objects and frees few
    os.environ["OS_NOVA_DISABLE_EVENTLET_PATCHING"] = "no"  # green threads suit SQLite
    from nova import monkey_patch

    monkey_patch.patch()  # before anything else of Nova's is imported
    from tests.support.nova.rig.control import Control
    from tests.support.nova.rig.services import Services

    services = Services(plan)
    for service, child in children.items():
        if "ready\n" not in child.stdout:
            raise RuntimeError((plan.folder / f"{service}.err").read_text())
    gc.freeze()
    gc.enable()
    services.start()
    gc.freeze()
    Control(services).serve()


try:
    main()
except BaseException:
    traceback.print_exc()
    os._exit(1)  # Nova's threads would hold up a plain exit
