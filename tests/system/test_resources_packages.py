"""The type package, against real apt and dnf with local repositories."""

import sys

import pytest

from tests.support.throwaway import hosts, packages
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("packages")
VERSIONS = ("1.0", "2.0", "3.0")
ASKS = '#!/bin/sh\n[ "$DEBIAN_FRONTEND" = noninteractive ] && ! read answer\n'
HOLDS_LOCK = """
import fcntl, signal, sys
lock = open(sys.argv[1], "a")
fcntl.lockf(lock, fcntl.LOCK_EX)
open("/run/locked", "w").close()
signal.pause()
"""


def hold(host, lock):
    """Returns the ID of the process that holds it."""
    host.write({"/run/hold.py": HOLDS_LOCK})
    holder = host.run(f"rm -f /run/locked; {sys.executable} /run/hold.py {lock} & echo $!")
    until(lambda: host.succeeds("test -e /run/locked"))
    return holder


def package(name, **keys):
    return {"type": "package", "name": name, **keys}


def absent(name):
    return package(name, ensure="absent")


@pytest.fixture(scope="module")
def apt():
    with hosts.overlay_host() as host:
        packages.quicken_dpkg(host)
        packages.forget_debs(host)
        for version in VERSIONS:
            files = {"etc/tool.conf": version, "DEBIAN/conffiles": "/etc/tool.conf\n", "DEBIAN/postinst": ASKS}
            packages.add_deb(host, "tool", version, files)
        packages.add_deb(host, "base")
        packages.add_deb(host, "top", Depends="base")
        packages.add_deb(host, "rival", Conflicts="base")
        packages.add_deb(host, "mailer", Provides="mta, base")
        packages.add_deb(host, "fussy", files={"DEBIAN/postinst": "#!/bin/sh\ncat /run/mended\n"})
        packages.publish_debs(host)
        host.by_hand = "DEBIAN_FRONTEND=noninteractive dpkg --force-confold -i /srv/debs/tool_{}_all.deb"
        host.removal, host.listing = "dpkg --purge", "dpkg-query --show --showformat '${Package}\n'"
        yield host


@pytest.fixture(scope="module")
def dnf():
    with hosts.overlay_host() as host:
        for version in VERSIONS:
            packages.add_rpm(host, "tool", version)
        packages.add_rpm(host, "base")
        packages.add_rpm(host, "top", Requires="base")
        packages.add_rpm(host, "rival", Conflicts="base")
        packages.add_rpm(host, "mailer", Provides="mta")
        packages.publish_rpms(host)
        host.by_hand = "rpm -U --force /srv/rpms/noarch/tool-{}-1.noarch.rpm"
        host.removal, host.listing = "rpm -e", "rpm -qa --queryformat '%{NAME}\n'"
        yield host


def installed(host):
    return sorted(set(host.run(host.listing).split()) - {"dpkg"})


def emptied(host):
    if names := installed(host):
        host.run(f"{host.removal} {' '.join(names)}")
    return host.site()


@pytest.fixture(params=["apt", "dnf"])
def site(request):
    return emptied(request.getfixturevalue(request.param))


@pytest.fixture
def debian(apt):
    return emptied(apt)


def test_each_change_has_its_label(site):
    def apply(version, **options):
        return site.apply(package("tool", version=version), **options)

    def edit(version):
        site.host.run(site.host.by_hand.format(version))

    assert apply("2.0") == ["ensure intentional"]
    assert apply("2.*") == []
    assert apply("1.*") == ["version intentional"]
    assert site.events[0]["before"].startswith("2.0")
    edit("3.0")
    assert apply("1.*", noop=True) == ["pending version corrective"]
    assert apply("2.0", noop=True) == ["pending version both"]
    assert apply("3.0") == []
    assert site.apply(package("tool")) == []
    assert apply("2.0", noop=True) == ["pending version adopted"]
    site.host.run(f"{site.host.removal} tool")
    assert site.apply(package("tool")) == ["ensure corrective"]
    assert site.apply(absent("tool"), noop=True) == ["pending ensure intentional"]
    site.lose_records()
    assert site.apply(absent("tool"), warns=True) == ["ensure unknown"]
    assert site.apply(absent("tool")) == []


def test_an_unknown_package_fails_alone_and_quotes_the_tool(site):
    assert site.apply(package("to.l"), package("base")) == ["failed ensure intentional", "ensure intentional"]
    assert "Unable to locate package to.l" in site.message or "Unable to find a match: to.l" in site.message
    assert installed(site.host) == ["base"]


def test_no_package_is_removed_unless_it_is_declared_absent(site):
    site.apply(package("top"))
    assert site.apply(absent("base")) == ["failed ensure adopted"]
    assert "top" in site.message
    assert site.apply(package("rival")) == ["failed ensure intentional"]
    assert installed(site.host) == ["base", "top"]
    apart = absent("top"), {"type": "file", "path": "/run/between"}, absent("base")
    assert not [each for each in site.apply(*apart, noop=True) if not each.startswith("pending")]
    assert site.apply(absent("base"), package("rival"), absent("top")) == [
        "ensure adopted",
        "ensure intentional",
        "ensure adopted",
    ]
    assert installed(site.host) == ["rival"]


def test_a_virtual_package_is_met_by_its_provider(site):
    assert site.apply(package("mta")) == ["ensure intentional"]
    assert site.apply(package("mta")) == []
    assert site.apply(absent("mta")) == []
    assert installed(site.host) == ["mailer"]


def test_a_provider_does_not_stand_in_for_a_real_package(debian):
    debian.apply(package("mailer"))
    assert debian.apply(package("base")) == ["ensure intentional"]


def test_neighbours_share_one_query_and_one_transaction(debian, apt):
    apt.write({"/usr/local/bin/dpkg-query": '#!/bin/sh\necho >>/run/queries\nexec /usr/bin/dpkg-query "$@"\n'})
    apt.run("chmod +x /usr/local/bin/dpkg-query; : >/var/log/apt/history.log")
    resources = package("tool"), package("top"), package("mailer")
    assert debian.apply(*resources) == ["ensure intentional"] * 3
    apt.run(": >/run/queries")
    assert debian.apply(*resources) == []
    assert apt.run("grep -c Start-Date /var/log/apt/history.log; wc -l </run/queries").split() == ["1", "1"]


def test_a_host_with_no_lists_is_previewed_as_it_is_and_then_refreshed(debian, apt):
    apt.run("rm -rf /var/lib/apt/lists/*")
    resources = package("base"), {"type": "file", "path": "/etc/base/conf", "owner": "base"}
    assert debian.apply(*resources, noop=True) == ["pending ensure intentional"] * 2
    assert apt.run("find /var/lib/apt/lists -type f") == ""
    assert debian.apply(package("base")) == ["ensure intentional"]


def test_stale_lists_are_refreshed_and_a_broken_source_only_warns(debian, apt):
    apt.run("apt-get update")
    packages.add_deb(apt, "newcomer")
    packages.publish_debs(apt)
    apt.run("echo 'deb [trusted=yes] copy:/srv/gone ./' >>/etc/apt/sources.list")
    try:
        assert debian.apply(package("newcomer"), warns=True) == ["ensure intentional"]
        assert "/srv/gone" in debian.warnings[0]
    finally:
        packages.publish_debs(apt)


def test_an_upgrade_keeps_an_edited_configuration_file_without_asking(debian, apt):
    debian.apply(package("tool", version="1.0"))
    apt.write({"/etc/tool.conf": "mine"})
    assert debian.apply(package("tool", version="2.0")) == ["version intentional"]
    assert apt.run("cat /etc/tool.conf") == "mine"


def test_a_held_package_is_left_as_it_is(debian, apt):
    debian.apply(package("tool", version="1.0"))
    apt.run("apt-mark hold tool")
    assert debian.apply(package("tool", version="1.0")) == []
    assert debian.apply(package("tool", version="2.0")) == ["failed version intentional"]
    assert "apt-mark unhold tool" in debian.message
    apt.run("apt-mark unhold tool")


def test_a_package_whose_script_fails_is_not_taken_for_installed(debian, apt):
    assert debian.apply(package("fussy"), package("base")) == ["failed ensure intentional", "ensure intentional"]
    assert "cat: /run/mended: No such file" in debian.message
    assert debian.apply(package("fussy"), noop=True) == ["pending ensure intentional"]
    assert apt.site().apply(package("mailer"), warns=True) == ["ensure intentional"]
    apt.run("touch /run/mended")
    assert debian.apply(package("fussy"), warns=True) == ["ensure intentional"]
    assert debian.apply(package("fussy")) == []


def test_work_that_dpkg_left_unfinished_is_finished_first(debian, apt):
    apt.run("dpkg --unpack /srv/debs/top_1.0_all.deb; touch /var/lib/dpkg/updates/0000")
    assert debian.apply(package("tool"), warns=True) == ["ensure intentional"]
    assert "has finished it" in debian.warnings[0]
    assert installed(apt) == ["base", "tool", "top"]


@pytest.mark.parametrize(
    ("tool", "lock"),
    [("apt", "/var/lib/dpkg/lock-frontend"), ("apt", "/var/lib/apt/lists/lock"), ("dnf", "/var/lib/rpm/.rpm.lock")],
)
def test_a_run_waits_for_the_lock_and_a_preview_does_not(request, tool, lock):
    host = request.getfixturevalue(tool)
    site = emptied(host)
    holder = hold(host, lock)
    assert site.apply(package("base"), noop=True) == ["pending ensure intentional"]
    # The lock is let go only once the tool has been turned away.
    name = {"apt": "apt-get", "dnf": "dnf"}[tool]
    wrapper = f"/usr/local/bin/{name}"
    host.write({wrapper: f'#!/bin/sh\n/usr/bin/{name} "$@" && exit\nstatus=$?\nkill {holder}\nexit $status\n'})
    host.run(f"chmod +x {wrapper}")
    assert site.apply(package("base")) == ["ensure intentional"]
    host.run(f"rm {wrapper}; ! kill -0 {holder}")


def test_a_lock_that_is_never_let_go_fails_with_its_holder(debian, apt):
    holder = hold(apt, "/var/lib/dpkg/lock-frontend")
    assert debian.apply(package("base", timeout=2)) == ["failed ensure intentional"]
    apt.run(f"kill {holder}")
    assert f"held by process {holder}" in debian.message
