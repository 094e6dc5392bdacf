"""Turns --libvirt and --pool into a driver and a pool, or says what is missing."""

import importlib
import shutil
from pathlib import Path
from urllib.parse import urlsplit

from trimtab_agent.hypervisor.driver import Driver
from trimtab_agent.hypervisor.pool import Pool
from trimtab_agent.hypervisor.simulated import SimulatedDriver
from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.runtime.folder import DataFolder

# The system's QEMU runs as another user, who cannot enter the data folder. AppArmor and SELinux expect disks here.
SYSTEM_POOL = Path("/var/lib/libvirt/images/trimtab")
# SELinux lets virtlogd write here, and not among the disks. libvirt leaves the label of a serial log alone.
SYSTEM_LOGS = Path("/var/log/libvirt/trimtab")
_USAGE = "--libvirt must name QEMU on this host, as qemu:///system or qemu:///session does, or be simulated://."


def choose(uri: str, pool_path: Path | None, folder: DataFolder) -> tuple[Driver, Pool]:
    """Does not connect: a libvirtd that is down is reported, and is no reason to exit."""
    try:
        parts = urlsplit(uri)
    except ValueError:
        raise CannotRun(_USAGE) from None
    pool = Pool((pool_path or (SYSTEM_POOL if parts.path == "/system" else folder.path / "pool")).resolve())
    if parts.scheme == "simulated" and not parts.netloc and parts.path in ("", "/"):
        return SimulatedDriver(parts.query, folder, pool), pool
    if parts.scheme not in ("qemu", "qemu+unix") or parts.netloc or parts.path not in ("/system", "/session"):
        raise CannotRun(_USAGE)
    _check_installed()
    from trimtab_agent.hypervisor.qemu.driver import LibvirtDriver

    return LibvirtDriver(uri, pool, SYSTEM_LOGS if parts.path == "/system" else None), pool


def _check_installed() -> None:
    for module, package in (("libvirt", "libvirt-python"), ("pycdlib", "pycdlib")):
        try:
            importlib.import_module(module)
        except ImportError:
            raise CannotRun(
                f"--libvirt needs {package}. Install libvirt-dev, pkg-config and gcc, "
                f"then run: pip install libvirt-python pycdlib"
            ) from None
    if not shutil.which("qemu-img"):
        raise CannotRun("--libvirt needs qemu-img. Install it; on Debian and Ubuntu the package is qemu-utils.")
