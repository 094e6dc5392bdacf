"""Runs real Puppet with no outside contact. Never run it any other way.

By default Facter probes cloud metadata addresses, and the agent calls a host named `puppet`. The network namespace is
the guarantee, and the blocklist a second layer. The PID namespace keeps Facter from reading the host's process 1.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import relay

CERTNAME = "web01.example.test"
_PATIENCE = 180
_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_BLOCKLIST = 'facts : { blocklist : [ "EC2", "GCE", "az_metadata", "cloud", "hypervisors" ] }\n'
_INSIDE = f"""
S=$1; PREPARE=$2; shift 2; ip link set lo up; hostname {CERTNAME}
mount --bind "$S/facter" /etc/facter
eval "$PREPARE"
exec env -i PATH={_PATH} LANG=C.UTF-8 HOME="$S" "$@" \\
  --server localhost --certname {CERTNAME} --confdir "$S/conf" --codedir "$S/code" \\
  --vardir "$S/var" --ssldir "$S/ssl" --logdir "$S/log" --rundir "$S/run" --publicdir "$S/public"
"""


def what_is_missing():
    """Empty if Puppet can be run here."""
    for name, package in (("puppet", "puppet-agent"), ("ip", "iproute2"), ("unshare", "util-linux")):
        if not shutil.which(name, path=_PATH):
            return f"{name} is missing: install Debian's {package}"
    return "Puppet's namespaces need root" if os.geteuid() else ""


def isolated_puppet(scratch: Path, *arguments, env=None, prepare=(), on_throwaway_host=False):
    """The command for `puppet ARGUMENTS`, which keeps all of Puppet's own files in `scratch`.

    `env` is added to Puppet's environment. `prepare` is a command that runs first, inside the namespaces.
    On a throwaway host process 1 is the test's own systemd, which Puppet has to see to manage a service.
    """
    scratch = scratch.absolute()
    (scratch / "facter").mkdir(parents=True, exist_ok=True)
    (scratch / "facter/facter.conf").write_text(_BLOCKLIST)
    Path("/etc/facter").mkdir(exist_ok=True)  # only as a mount point
    namespaces = ["--net", "--mount", "--uts"]
    if not on_throwaway_host:
        namespaces += ["--pid", "--fork", "--kill-child", "--mount-proc"]
    puppet = [*(f"{name}={value}" for name, value in (env or {}).items()), "puppet", *map(str, arguments)]
    return ["unshare", *namespaces, "sh", "-ec", _INSIDE, "sh", str(scratch), shlex.join(map(str, prepare)), *puppet]


def apply_with_server(scratch: Path, port, manifest, *arguments, env=None):
    """Runs `puppet apply` to its end. It and its children can reach 127.0.0.1:`port`, and nothing else."""
    scratch.mkdir(parents=True, exist_ok=True)
    (site := scratch / "site.pp").write_text(manifest)
    with tempfile.TemporaryDirectory() as short:  # a Unix socket's path takes about 100 bytes
        door = f"{short}/door"
        listen = [sys.executable, "-I", relay.__file__, port, door]
        command = isolated_puppet(scratch, "apply", site, "--color=false", *arguments, env=env, prepare=listen)
        with relay.leading_to(port, door):
            return subprocess.run(command, capture_output=True, text=True, timeout=_PATIENCE, check=False)


def reporting_to(port, secret):
    """Arguments for `apply_with_server`."""
    return ["--reports", "http", "--reporturl", f"http://puppet:{secret}@127.0.0.1:{port}/api/v1/puppet/reports"]
