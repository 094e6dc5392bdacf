import os

import pytest

from trimtab_agent.shared.manifest.limits import LARGEST_FILE
from trimtab_agent.shared.manifest.problems import BadRevision
from trimtab_agent.system.site_folder import read_folder

MANIFEST = b"resources:\n  - {type: file, path: /a, source: a}\n"


@pytest.fixture
def site(tmp_path):
    for folder in ("site/files", "site/plugins/__pycache__", "outside"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "outside/a").write_bytes(b"private")
    (tmp_path / "site/site.yaml").write_bytes(MANIFEST)
    return tmp_path / "site"


def problems(path):
    with pytest.raises(BadRevision) as refusal:
        read_folder(path)
    return refusal.value.problems


def test_only_the_revision_is_read_and_links_inside_are_followed(site):
    (site / "common").mkdir()
    for name in ("common/é", "README", "plugins/p.py", "plugins/.#p.py", "plugins/notes", "plugins/__pycache__/p.py"):
        (site / name).write_bytes(b"\r\n")
    (site / "files/sub").symlink_to("../common")
    assert read_folder(site) == {"site.yaml": MANIFEST, "files/sub/é": b"\r\n", "plugins/p.py": b"\r\n"}


def test_a_manifest_of_any_name_stands_for_site_yaml(site):
    (site / "other.yml").write_bytes(b"resources: []")
    (site / "files/a").write_bytes(b"a")
    assert read_folder(site / "other.yml") == {"site.yaml": b"resources: []", "files/a": b"a"}
    assert "does not exist" in problems(site / "missing.yml")[0]


@pytest.mark.parametrize(("name", "target"), [("files/a", "../../outside/a"), ("files", "../outside")])
def test_a_link_that_leaves_is_refused_where_it_is_used(site, name, target):
    if name == "files":
        (site / name).rmdir()
    (site / name).symlink_to(target)
    used, itself = problems(site)
    assert used.startswith(f"site.yaml:2: {name} is a link that leaves the folder")
    assert itself.startswith(f"{name}:1: ")


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (os.mkfifo, "pipe"),
        (lambda path: path.symlink_to(path.name), "loop"),
        (lambda path: path.symlink_to("."), "loop"),
        (lambda path: path.symlink_to(".."), "loop"),
        (lambda path: path.symlink_to("gone"), "link to nothing"),
        (lambda path: path.with_name("b\udce9").touch(), "not UTF-8"),
        (lambda path: (path.touch(), os.truncate(path, LARGEST_FILE + 1)), "larger than 16 MiB"),
    ],
)
def test_what_cannot_be_in_a_revision_is_refused(site, make, expected):
    make(site / "files/b")
    [problem] = problems(site)
    assert problem.startswith("files/b")
    assert expected in problem
