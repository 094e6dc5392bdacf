"""Local repositories for a throwaway host."""

from tests.support.programs import program

DEBS, RPMS = "/srv/debs", "/srv/rpms"
_SPEC = """Name: {name}
Version: {version}
Release: 1
Summary: For tests
License: none
BuildArch: noarch
{fields}
%description
%files
"""


def add_deb(host, name, version="1.0", files=None, **fields):
    """`files` are by their path in the package, such as DEBIAN/postinst."""
    tree = f"/srv/trees/{name}_{version}"
    fields = {"Package": name, "Version": version, "Architecture": "all", "Maintainer": "tests", **fields}
    control = "".join(f"{key}: {value}\n" for key, value in fields.items()) + "Description: For tests\n"
    host.write({f"{tree}/{path}": text for path, text in {"DEBIAN/control": control, **(files or {})}.items()})
    host.run(f"mkdir -p {DEBS}; chmod -R 755 {tree}; dpkg-deb -Znone --build {tree} {DEBS}")


def publish_debs(host):
    """The host's package lists are not refreshed."""
    program("dpkg-scanpackages", "dpkg-dev")
    host.write({"/etc/apt/sources.list": f"deb [trusted=yes] copy:{DEBS} ./\n"})
    host.run(f"cd {DEBS}; dpkg-scanpackages --multiversion . >Packages")


def quicken_dpkg(host):
    """Without the hooks and triggers of whatever this machine has installed."""
    host.run("rm -f /etc/apt/apt.conf.d/*; : >/var/lib/dpkg/triggers/File")


def forget_debs(host):
    """dpkg then knows of no package but itself, which makes apt several times as quick."""
    entry = "Package: dpkg\nStatus: install ok installed\nMaintainer: tests\nDescription: dpkg\nVersion: 1.21\n"
    architecture = host.run("rm /var/lib/dpkg/triggers/[a-z]*; dpkg --print-architecture")
    host.write({"/var/lib/dpkg/status": f"{entry}Architecture: {architecture}\n"})


def make_bare_of_nginx(host):
    """This machine's nginx goes back into its packages, which a local repository then offers."""
    program("nginx", "nginx-light", ["/usr/sbin"])
    program("dpkg-repack", "dpkg-repack")
    quicken_dpkg(host)
    host.run(f"""
        mkdir -p {DEBS}; cd {DEBS}; dpkg-repack --deb-option=-Znone --tag=none nginx nginx-common
        dpkg --purge $(dpkg-query --show --showformat '${{Package}} ' 'nginx*' 'libnginx-*')
    """)
    publish_debs(host)


def add_rpm(host, name, version="1.0", **fields):
    program("rpmbuild", "rpm")
    lines = "\n".join(f"{key}: {value}" for key, value in fields.items())
    host.write({"/srv/package.spec": _SPEC.format(name=name, version=version, fields=lines)})
    host.run(f"rpmbuild --quiet -bb --define '_rpmdir {RPMS}' /srv/package.spec")


def publish_rpms(host):
    """The host then passes for a Fedora."""
    program("dnf", "dnf")
    program("createrepo_c", "createrepo-c")
    host.run(f"rm /etc/os-release; createrepo_c --quiet {RPMS}")
    host.write(
        {
            "/etc/os-release": "ID=fedora\nVERSION_ID=40\n",
            "/etc/dnf/vars/releasever": "40\n",
            "/etc/rpm/macros": "%_dbpath /var/lib/rpm\n",
            "/etc/yum.repos.d/local.repo": f"[local]\nname=local\nbaseurl=file://{RPMS}\ngpgcheck=0\n",
        }
    )
