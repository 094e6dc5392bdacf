import json
import sys
from pathlib import Path

import pytest

from project.cli import main

SCENARIO = {
    "hosts": 4,
    "requests": 40,
    "gap": 5,
    "faults": [{"hosts": [0], "images": [2], "from": 0, "until": 900, "rate": 1.0, "hang": False}],
}


@pytest.fixture
def trimtab(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRIMTAB_DATA", str(tmp_path / "data"))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["trimtab", "simulate", *arguments])
        return main(), *capsys.readouterr()

    return run


def test_json_has_a_run_for_each_seed_and_no_data_folder_is_made(trimtab, tmp_path):
    Path("s.json").write_text(json.dumps(SCENARIO))

    status, out, _ = trimtab("s.json", "--seeds", "3", "--json")

    runs = json.loads(out)["runs"]
    assert (status, [run["seed"] for run in runs]) == (0, [0, 1, 2])
    assert {"wrong", "attempts", "lost", "spread"} <= set(runs[0])
    assert sum(run["attempts"] for run in runs) > 0
    assert [path.name for path in tmp_path.iterdir()] == ["s.json"]


def test_a_byte_order_mark_and_crlf_change_nothing(trimtab):
    text = json.dumps(SCENARIO, indent=2)
    Path("clean.json").write_text(text)
    Path("windows.json").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))

    assert trimtab("windows.json", "--seeds", "1") == (0, trimtab("clean.json", "--seeds", "1")[1], "")


def test_a_shipped_scenario_runs_by_name_beside_the_baselines(trimtab):
    lines = trimtab("a", "--seeds", "1")[1].splitlines()

    assert lines[1].split()[-3:] == ["evidence", "nova", "none"]
    assert lines[2].split()[-6:] == ["0.0", "(0)", "9.0", "(9)", "0.0", "(0)"]
    assert len(trimtab("--list")[1].splitlines()) == 23


def test_a_settings_file_goes_over_the_scenarios_own(trimtab):
    scenario = {"requests": 10, "faults": [{"images": [0]}], "images": 1, "settings": {"max_attempts": 1}}
    Path("s.json").write_text(json.dumps(scenario))
    Path("two.json").write_text('{"max_attempts": 2}')
    Path("pack.json").write_text('{"strategy": "pack"}')

    def attempts(settings):
        return json.loads(trimtab("s.json", "--seeds", "1", "--json", "--settings", settings)[1])["runs"][0]["attempts"]

    assert (attempts("two.json"), attempts("pack.json")) == (20, 10)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        ("[]", "expected a JSON object"),
        ('{"hosts": 0}', "hosts must be a whole number from 1 to 10000"),
        ('{"gap": "5"}', "gap must be a number from 0 to 86400"),
        ('{"gap": 1e999}', "gap must be a number"),
        ('{"host": 3}', 'unknown field "host"'),
        ('{"faults": [{}, {"hosts": [12]}]}', "faults[1].hosts must be a list of whole numbers from 0 to 11"),
        ('{"faults": [{"hosts": [true]}]}', "faults[0].hosts must be a list"),
        ('{"faults": [{"hosts": 0}]}', "faults[0].hosts must be a list"),
        ('{"faults": [{"images": []}]}', "faults[0].images is empty"),
        ('{"faults": [{"rate": 30}]}', "faults[0].rate must be a number from 0 to 1"),
        ('{"faults": [{"from": 9, "until": 3}]}', "faults[0].until must be later"),
        ('{"abuse": [{"image": "bad"}]}', "abuse[0].image must be one of"),
        ('{"settings": {"half_life": 0}}', "settings.half_life must be a number from 1"),
        ('{"settings": {"strategy": "best"}}', "settings.strategy must be one of: spread, pack"),
    ],
)
def test_a_bad_scenario_is_refused_with_the_field_named(trimtab, text, message):
    Path("s.json").write_text(text)

    status, out, err = trimtab("s.json")

    assert (status, out) == (1, "")
    assert err.startswith("trimtab: s.json: ")
    assert message in err


def test_a_missing_file_points_to_the_list(trimtab):
    assert (
        trimtab("Z")[2] == "trimtab: Cannot read Z: No such file or directory. For the shipped scenarios, see --list.\n"
    )
