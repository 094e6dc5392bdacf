"""Runs real Puppet with no outside contact. Never run it any other way.

By default Facter probes cloud metadata addresses, and the agent calls a host named `puppet`. The network namespace is
the guarantee, and the blocklist a second layer. The PID namespace keeps Facter from reading the host's process 1.
"""

import os
import shutil
from pathlib import Path

CERTNAME = "web01.example.test"
_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_BLOCKLIST = 'facts : { blocklist : [ "EC2", "GCE", "az_metadata", "cloud", "hypervisors" ] }\n'
_INSIDE = f"""
S=$1; shift; ip link set lo up; hostname {CERTNAME}
mount --bind "$S/facter" /etc/facter
exec env -i PATH={_PATH} LANG=C.UTF-8 HOME="$S" puppet "$@" \\
  --server localhost --certname {CERTNAME} --confdir "$S/conf" --codedir "$S/code" \\
  --vardir "$S/var" --ssldir "$S/ssl" --logdir "$S/log" --rundir "$S/run" --publicdir "$S/public"
"""


def what_is_missing():
    """Empty if Puppet can be run here."""
    for name, package in (("puppet", "puppet-agent"), ("ip", "iproute2"), ("unshare", "util-linux")):
        if not shutil.which(name, path=_PATH):
            return f"{name} is missing: install Debian's {package}"
    return "Puppet's namespaces need root" if os.geteuid() else ""


def isolated_puppet(scratch: Path, *arguments):
    """The command for `puppet ARGUMENTS`, which keeps all of Puppet's own files in `scratch`."""
    scratch = scratch.absolute()
    (scratch / "facter").mkdir(parents=True, exist_ok=True)
    (scratch / "facter/facter.conf").write_text(_BLOCKLIST)
    Path("/etc/facter").mkdir(exist_ok=True)  # only as a mount point
    namespaces = ["--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc"]
    return ["unshare", *namespaces, "sh", "-ec", _INSIDE, "sh", str(scratch), *map(str, arguments)]
