"""The types user and group, against the real useradd and its kin."""

import pytest

from tests.support.fleet import unique

pytestmark = pytest.mark.xdist_group("accounts")
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f"


@pytest.fixture
def site(overlay_host):
    return overlay_host.site()


@pytest.fixture
def run(overlay_host):
    return overlay_host.run


@pytest.fixture
def user():
    return {"type": "user", "name": unique("user")}


@pytest.mark.parametrize(
    ("kind", "key", "values"),
    [
        ("user", "uid", [4001, 4002, 4003]),
        ("user", "shell", ["/bin/sh", "/bin/dash", "/bin/false"]),
        ("user", "home", ["/srv/a", "/srv/b", "/srv/c"]),
        ("user", "group", ["adm", "mail", "news"]),
        ("user", "groups", ["adm", "mail", "news"]),
        ("group", "gid", [5001, 5002, 5003]),
    ],
)
def test_each_change_has_its_label(site, run, kind, key, values):
    name, (first, second, third) = unique(kind), values

    def apply(value, **options):
        return site.apply({"type": kind, "name": name, key: value}, **options)

    def edit(value):
        run(f"{kind}mod --{'gid' if key == 'group' else key} {value} {name}")

    assert apply(first, noop=True) == ["pending ensure intentional"]
    assert apply(first) == ["ensure intentional"]
    assert apply(first) == []
    assert apply(second) == [f"{key} intentional"]
    edit(first)
    assert apply(second) == [f"{key} corrective"]
    edit(first)
    assert apply(third) == [f"{key} both"]
    edit(first)
    assert apply(first) == []
    assert site.apply({"type": kind, "name": name}) == []
    assert apply(second) == [f"{key} adopted"]
    site.lose_records()
    assert apply(first, warns=True) == [f"{key} unknown"]
    run(f"{kind}del {name}")
    assert apply(first) == ["ensure corrective"]
    assert site.apply({"type": kind, "name": name, "ensure": "absent"}) == ["ensure intentional"]
    run(f"! getent {'passwd' if kind == 'user' else kind} {name}")


def test_a_bare_host_previews_and_then_makes_all_that_needs_a_new_user(site, run, user):
    name = user["name"]
    resources = [
        {"type": "group", "name": f"{name}s"},
        user | {"groups": [f"{name}s"]},
        {"type": "file", "path": f"/home/{name}/notes", "owner": name, "group": f"{name}s"},
        {"type": "directory", "path": f"/srv/{name}", "owner": name, "group": name},
        {"type": "ssh_authorized_key", "user": name, "key": KEY},
        {"type": "command", "name": "as them", "user": name, "run": "touch ~/ran", "unless": "test -e ~/ran"},
    ]
    assert [each.split()[0] for each in site.apply(*resources, noop=True)] == ["pending"] * 6
    run(f"! id {name}")
    assert [each.split()[1] for each in site.apply(*resources)] == ["intentional"] * 6
    assert site.apply(*resources) == []


def test_a_preview_still_fails_for_an_account_that_nothing_makes(site, user):
    typo = {"type": "file", "path": "/etc/typo", "owner": "nobody-at-all"}
    assert site.apply(user, typo, noop=True) == ["pending ensure intentional", "failed ensure"]
    assert site.apply(user | {"group": "none-such"}, noop=True) == ["failed ensure intentional"]
    assert 'There is no group "none-such"' in site.message


def test_a_system_user_has_no_home_or_login_and_joins_the_group_of_its_name(site, run, user):
    name = user["name"]
    site.apply({"type": "group", "name": name, "system": True}, user | {"system": True})
    _, _, uid, gid, _, home, shell = run(f"getent passwd {name}").split(":")
    assert (int(uid) < 1000, int(gid) < 1000, home, shell) == (True, True, "/nonexistent", "/usr/sbin/nologin")
    assert run(f"test ! -e /nonexistent; id -gn {name}") == name


def test_groups_are_the_whole_list_and_may_be_numbers(site, run, user):
    site.apply(user | {"group": 100, "groups": ["sudo", 4]})
    assert site.apply(user | {"group": "users", "groups": ["adm", "sudo"]}) == []
    assert site.apply(user | {"groups": []}) == ["groups intentional"]
    assert run(f"id -Gn {user['name']}") == "users"


@pytest.mark.parametrize("remove_home", [False, True])
def test_a_home_goes_with_its_user_only_when_asked(site, overlay_host, user, remove_home):
    site.apply(user)
    assert site.apply(user | {"ensure": "absent", "remove_home": remove_home}) == ["ensure intentional"]
    assert overlay_host.succeeds(f"test -d /home/{user['name']}") != remove_home


def test_a_system_directory_is_never_removed_as_a_home(site, run, user):
    run(f"useradd --home-dir /srv {user['name']}")
    assert site.apply(user | {"ensure": "absent", "remove_home": True}) == ["failed ensure adopted"]
    run(f"id {user['name']}")


def test_what_is_mounted_in_a_home_does_not_go_with_it(site, run, user):
    name, gone = user["name"], user | {"ensure": "absent", "remove_home": True}
    site.apply(user)
    run(f"mkdir /srv/{name}; touch /srv/{name}/shared; mount --mkdir --bind /srv/{name} /home/{name}/share")
    outcome = site.apply(gone)
    run(f"test -e /srv/{name}/shared; umount /home/{name}/share")
    assert outcome == ["failed ensure intentional"]
    assert f"/home/{name}/share is a mount point" in site.message
    assert site.apply(gone) == ["ensure intentional"]


def test_a_declared_group_outlasts_the_user_of_its_name(site, user):
    group = {"type": "group", "name": user["name"]}
    site.apply(group, user)
    assert site.apply(group, user | {"ensure": "absent"}) == ["ensure intentional"]
    assert site.apply(group, user | {"ensure": "absent"}) == []


def test_a_refusal_quotes_the_tool(site, user):
    assert site.apply(user | {"uid": 1}) == ["failed ensure intentional"]
    assert "useradd: UID 1 is not unique" in site.message
    assert site.apply({"type": "group", "name": "daemon", "ensure": "absent"}) == ["failed ensure adopted"]
    assert "cannot remove the primary group of user 'daemon'" in site.message
