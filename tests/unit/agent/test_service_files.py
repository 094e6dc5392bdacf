import pytest

from trimtab_agent.services.definitions import CheckDefinition
from trimtab_agent.services.files import ConfigFolder
from trimtab_agent.services.registry import Registry
from trimtab_agent.services.reload import load_files
from trimtab_agent.shared import wire
from trimtab_agent.shared.credentials import proof_of

HCL = 'service {\n  name = "café"\n  port = 80\n  meta { team = "a" }\n  check {\n    ttl = "1m"\n  }\n}\n'
JSON = '{"services": [{\n"name": "café", "port": 80, "meta": {"team": "a"},\n"checks": [{"ttl": "1m"}]}]}\n'


def loaded(folder, registry=None, **files):
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_bytes(text.encode())
    registry = registry or Registry()
    load_files(registry, ConfigFolder(folder).read())
    return registry


@pytest.mark.parametrize(("name", "text"), [("a_hcl", HCL), ("a_json", JSON)])
@pytest.mark.parametrize("spoil", [str, lambda text: "\ufeff" + text, lambda text: text.replace("\n", "\r\n")])
def test_a_byte_order_mark_or_crlf_changes_nothing(tmp_path, name, text, spoil):
    registry = loaded(tmp_path, **{name: spoil(text)})

    service = registry.services["café"].service
    assert (service.port, service.meta, registry.problems) == (80, {"team": "a"}, ())
    assert registry.checks["service:café"].definition.ttl == 60


def test_one_bad_service_or_file_spoils_no_other(tmp_path):
    two = 'service { name = "good" }\nservice {\n name = "bad"\n port = -1\n}'
    registry = loaded(tmp_path, a_hcl=two, b_json="{", c_hcl='service { name = "good" }', notes_txt="ignored")

    assert list(registry.services) == ["good"]
    messages = [problem.message for problem in registry.problems]
    assert messages[0].startswith("line 4: service.port must be")
    assert messages[1].startswith("line 1: not valid JSON")
    assert messages[2] == f'the service ID "good" is already defined in {tmp_path / "a.hcl"}'


def test_a_reload_keeps_results_verdicts_and_maintenance(tmp_path):
    registry = loaded(tmp_path, a_hcl=HCL)
    registry.set_verdict("café", wire.Verdict(wire.IN_SYNC))
    registry.set_result("service:café", "passing", "fine")
    registry.add_check(CheckDefinition("_service_maintenance:café", "Maintenance", "maintenance", "café"), "")
    before = registry.copy()

    assert loaded(tmp_path, registry) == before


def test_a_new_name_under_the_same_id_runs_no_check_until_it_is_judged(tmp_path):
    registry = loaded(tmp_path, a_hcl=HCL)
    registry.set_verdict("café", wire.Verdict(wire.IN_SYNC))
    assert registry.may_run(registry.checks["service:café"])

    loaded(tmp_path, registry, a_hcl=HCL.replace('name = "café"', 'id = "café"\nname = "other"'))

    assert not registry.may_run(registry.checks["service:café"])


def test_a_folder_that_vanishes_takes_no_service_away(tmp_path):
    folder = tmp_path / "services.d"
    folder.mkdir()
    registry = loaded(folder, a_hcl=HCL)
    folder.rename(tmp_path / "moved")

    loaded(folder, registry)

    assert (list(registry.services), list(registry.checks)) == (["café"], ["service:café"])
    assert [(problem.file, problem.kept) for problem in registry.problems] == [(str(folder), ("café",))]


def test_checks_at_the_top_belong_to_the_host_or_to_a_service_of_the_file(tmp_path):
    text = 'service { name = "web" }\ncheck { name = "disk", ttl = "1m" }\n'
    text += 'checks = [{ name = "up", ttl = "1m", service_id = "%s" }]'

    assert {key: held.service_id for key, held in loaded(tmp_path, a_hcl=text % "web").checks.items()} == {
        "disk": "",
        "up": "web",
    }
    assert '"db" is not a service of this file' in loaded(tmp_path, a_hcl=text % "db").problems[0].message


def test_a_files_own_token_beats_the_default(tmp_path):
    (tmp_path / "a.hcl").write_text('service { name = "a" token = "own" }\nservice { name = "b" }')

    (file,) = ConfigFolder(tmp_path, default_token="default").read()

    assert [token for _, token in file.services] == [proof_of("own"), proof_of("default")]
