"""An ACL in a manifest has the effect that the same words have with setfacl."""

import grp
import subprocess
from pathlib import Path

import msgspec
import pytest
import yaml

from tests.support.host import acl_of, setfacl
from trimtab_agent.shared.manifest.compiler import Subject, compile_catalog
from trimtab_agent.shared.manifest.reader import read_site
from trimtab_agent.shared.resources import Acl, File, Resource


def catalog(*resources):
    site = read_site({"site.yaml": yaml.safe_dump({"resources": list(resources)}).encode()})
    compiled = compile_catalog(site, Subject("web1", "production", {}))
    return msgspec.json.decode(msgspec.json.encode(compiled), type=list[Resource])


def acl(path, entries):
    return {"type": "acl", "path": str(path), "entries": entries}


@pytest.mark.parametrize(("make", "mode"), [(Path.mkdir, 0o700), (Path.touch, 0o640), (Path.touch, 0o740)])
@pytest.mark.parametrize(
    "entries",
    ["u:4001:rwX,g:4002:X,", "root:rw", r"u:r\157ot:06", "g:4002:r-x-,m:rX", "u::rw,g::-,o:r", "u:4001:r,g::rw,o::X"],
)
def test_what_setfacl_takes(host, make, mode, entries):
    ours, theirs = host.root / "ours", host.root / "theirs"
    for path in ours, theirs:
        make(path)
        path.chmod(mode)
    setfacl("-m", entries, theirs)

    host.apply(*catalog(acl(ours, entries)))

    assert acl_of(ours) == acl_of(theirs)
    assert host.apply(*catalog(acl(ours, entries))) == []


@pytest.mark.parametrize("managed", [[], [{"type": "directory", "mode": "0771"}]], ids=["alone", "with a mode"])
def test_all_that_getfacl_prints_is_copied_and_held(host, managed):
    ours, theirs = host.root / "ours", host.root / "theirs"
    ours.mkdir()
    theirs.mkdir()
    setfacl("--set", "u::rwx,u:4001:rwx,g::-,o::x,d:u:4001:rwx,d:m::r,d:o::-", theirs)
    listing = subprocess.run(["getfacl", "-p", theirs], check=True, capture_output=True, text=True).stdout
    assert "#effective" in listing
    resources = catalog(*({**each, "path": str(ours)} for each in managed), acl(ours, listing))

    host.apply(*resources)
    assert acl_of(ours) == acl_of(theirs)

    for by_hand in "o::rwx", "g::r", "u::r":
        setfacl("-m", by_hand, ours)
        (event,) = host.apply(*resources)
        assert (event.split()[1], acl_of(ours)) == ("corrective", acl_of(theirs))
    assert host.apply(*resources) == []


@pytest.mark.parametrize(
    ("printed", "name"),
    [
        (r"shop\040staff", "shop staff"),
        ("shop staff", "shop staff"),
        (r"SHOP\\staff", r"SHOP\staff"),
        (r"SHOP\staff", r"SHOP\staff"),
        (r"a\054b", "a,b"),
        (r"caf\303\251", "café"),
        ("a#b/c", "a#b/c"),
    ],
)
def test_a_name_as_getfacl_escapes_it(host, monkeypatch, printed, name):
    monkeypatch.setattr(grp, "getgrnam", {name: grp.struct_group((name, "x", 4002, []))}.__getitem__)

    host.apply(*catalog(acl(host.root, [f"group:{printed}:r-x"])))

    assert "group:4002:r-x" in acl_of(host.root)


@pytest.mark.parametrize("entries", ["o::-", "u:4001:rX"])
def test_an_agent_that_knows_only_named_entries_cannot_misread_the_others(entries):
    sent = msgspec.json.encode(catalog(acl("/srv", entries)))

    with pytest.raises(msgspec.ValidationError):
        msgspec.json.decode(sent, type=list[File | Acl])
