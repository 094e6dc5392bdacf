import pytest

from trimtab_agent.services.files import ConfigFolder
from trimtab_agent.services.registry import Application, Registry
from trimtab_agent.services.reload import load_files
from trimtab_agent.shared import wire
from trimtab_agent.shared.credentials import proof_of
from trimtab_agent.shared.definitions import CheckDefinition, Registration
from trimtab_agent.shared.services import Service

HCL = '# note\nservice {\n  name = "café"\n  port = 80\n  meta { team = "a" }\n  check {\n    ttl = "1m"\n  }\n}\n'
JSON = '{"services": [{\n"name": "café", "port": 80, "meta": {"team": "a"},\n"checks": [{"ttl": "1m"}]}]}\n'


def loaded(folder, registry=None, **files):
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_bytes(text.encode())
    registry = registry or Registry()
    load_files(registry, ConfigFolder(folder).read())
    return registry


@pytest.mark.parametrize(("name", "text"), [("a_hcl", HCL), ("a_json", JSON)])
@pytest.mark.parametrize(
    "spoil",
    [str, lambda text: "\ufeff" + text, lambda text: text.replace("\n", "\r\n"), lambda text: text.replace("\n", "\r")],
)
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
    assert '"db" is not the ID of a service in any file' in loaded(tmp_path, a_hcl=text % "db").problems[0].message


OUTSIDE = 'check { id = "up", service_id = "café", ttl = "%s" }'


def test_a_check_in_a_file_of_its_own_joins_its_service_and_keeps_its_result(tmp_path):
    registry = loaded(tmp_path, a_hcl=OUTSIDE % "1m", b_hcl=HCL)
    registry.set_result("up", "passing", "fine")
    before = registry.copy()
    assert (set(registry.checks_of("café")), registry.problems) == ({"up", "service:café"}, ())
    assert loaded(tmp_path, registry) == before

    (tmp_path / "b.hcl").rename(tmp_path / "c.hcl")
    assert loaded(tmp_path, registry).checks["up"].status == "passing"

    (tmp_path / "a.hcl").unlink()
    assert list(loaded(tmp_path, registry).checks) == ["service:café"]


@pytest.mark.parametrize("service", [HCL, HCL.replace('name = "café"', 'id = "café", name = "other"'), "{"])
def test_a_service_keeps_the_check_of_another_file_that_turns_faulty(tmp_path, service):
    registry = loaded(tmp_path, a_hcl=OUTSIDE % "1m", b_hcl=HCL)

    loaded(tmp_path, registry, a_hcl=OUTSIDE % "1", b_hcl=service)

    assert set(registry.checks_of("café")) == {"up", "service:café"}
    assert registry.problems[0].file == str(tmp_path / "a.hcl")


def test_a_check_whose_service_is_removed_goes_with_it_and_is_a_fault(tmp_path):
    registry = loaded(tmp_path, a_hcl=OUTSIDE % "1m", b_hcl=HCL)

    loaded(tmp_path, registry, b_hcl="services = []")

    assert (registry.checks, len(registry.problems)) == ({}, 1)


def test_output_is_cut_at_the_checks_own_limit(tmp_path):
    registry = loaded(tmp_path, a_hcl='check { id = "disk", ttl = "1m", output_max_size = 4 }')

    registry.set_result("disk", "passing", "abcé")

    assert registry.checks["disk"].output == "abc"


def test_a_files_own_token_beats_the_default(tmp_path):
    (tmp_path / "a.hcl").write_text('service { name = "a" token = "own" }\nservice { name = "b" }')

    (file,) = ConfigFolder(tmp_path, default_token="default").read()

    assert [each.token for each in file.services] == [proof_of("own"), proof_of("default")]


def test_a_fault_in_a_top_level_check_leaves_no_service_without_its_check(tmp_path):
    text = 'service { name = "web" }\ncheck { name = "up", service_id = "web", ttl = "%s" }'
    assert loaded(tmp_path, a_hcl=text % "10").services == {}

    registry = loaded(tmp_path, loaded(tmp_path, a_hcl=text % "10s"), a_hcl=text % "10")

    assert (list(registry.checks), registry.problems[0].kept) == (["up"], ("web",))


def test_a_check_id_stays_with_its_holder_until_the_holder_gives_it_up(tmp_path):
    text = 'service { name = "%s" check { id = "%s" ttl = "1m" } }'
    registry = loaded(tmp_path, web_hcl=text % ("web", "alive"))

    loaded(tmp_path, registry, api_hcl=text % ("api", "alive"))
    assert (list(registry.services), registry.checks["alive"].service_id) == (["web"], "web")
    assert [problem.file for problem in registry.problems] == [str(tmp_path / "api.hcl")]

    loaded(tmp_path, registry, web_hcl=text % ("web", "other"))
    assert (registry.checks["alive"].service_id, registry.problems) == ("api", ())


def test_a_file_takes_over_an_api_registration_only_under_the_same_name(tmp_path):
    registry = Registry()
    registry.admit(Application(Registration(Service("x", "web")), "token"))

    loaded(tmp_path, registry, a_hcl='service { id = "x" name = "other" }')
    assert registry.services["x"].service.name == "web"
    assert registry.problems[0].message == 'the service ID "x" belongs to "web", from the API'

    loaded(tmp_path, registry, a_hcl='service { id = "x" name = "web" }')
    assert (registry.services["x"].file, registry.services["x"].is_listed) == (str(tmp_path / "a.hcl"), True)


@pytest.mark.parametrize(
    ("name", "text", "emptied"),
    [
        *[("a_hcl", HCL, each) for each in ("", "\n", "\ufeff", "# note\n")],
        *[("a_json", JSON, each) for each in ("", " \r\n", "{}")],
    ],
)
def test_an_empty_file_is_a_fault_only_if_it_held_something(tmp_path, name, text, emptied):
    assert loaded(tmp_path, **{name: emptied}).problems == ()
    registry = loaded(tmp_path, **{name: text})

    for _ in range(2):
        (problem,) = loaded(tmp_path, registry, **{name: emptied}).problems
        assert ("has become empty" in problem.message, problem.kept) == (True, ("café",))

    (tmp_path / name.replace("_", ".")).unlink()
    assert loaded(tmp_path, registry) == Registry()


def test_an_emptied_file_keeps_the_hosts_check(tmp_path):
    registry = loaded(tmp_path, a_hcl='check {\n name = "disk"\n ttl = "1m"\n}')

    assert (list(loaded(tmp_path, registry, a_hcl="").checks), len(registry.problems)) == (["disk"], 1)


def test_an_empty_list_of_services_removes_them(tmp_path):
    assert loaded(tmp_path, loaded(tmp_path, a_json=JSON), a_json='{"services": []}') == Registry()
