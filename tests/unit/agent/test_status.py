import time

import pytest
from msgspec.structs import replace

from trimtab_agent.cli import main
from trimtab_agent.runtime import pulse, status
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.runtime.status import ServiceStatus, Status

WELL = Status("web-1", "id", "https://server", "off", connected=True, problem="", services=(), file_problems={})


def with_service(health, sync):
    return {"services": (ServiceStatus("web", "web", health, sync, "", ""),)}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (with_service("passing", "in_sync"), 0),
        (with_service("not checked", "evicted"), 0),
        (with_service("warning", "in_sync"), 1),
        (with_service("passing", "pending"), 1),
        (with_service("critical", "in_sync"), 2),
        (with_service("passing", "stale"), 2),
        ({"host_checks": {"disk": "critical"}}, 2),
        ({"impairments": ("Out of files.",)}, 2),
        ({"file_problems": {"/a.hcl": "broken"}}, 2),
        ({"connected": False}, 3),
        ({"server_doubts": True}, 3),
    ],
)
def test_status_exits_0_only_when_all_is_known_to_be_well(fields, expected):
    assert replace(WELL, **fields).exit_status() == expected


@pytest.mark.parametrize(("passed", "step", "expected"), [(0, 3600, 0), (0, -3600, 0), (60, 0, 3), (60, -3600, 3)])
def test_status_tells_a_frozen_agent_whatever_the_wall_clock(tmp_path, monkeypatch, capsys, passed, step, expected):
    folder = DataFolder(tmp_path)
    folder.own()
    folder.write(status.FILE, WELL)
    pulse.beat(folder)
    monotonic, wall = time.monotonic() + passed, time.time() + step
    monkeypatch.setattr(time, "monotonic", lambda: monotonic)
    monkeypatch.setattr(time, "time", lambda: wall)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("sys.argv", ["trimtab-agent", "status", "--data", str(tmp_path)])

    assert main() == expected
    assert ("frozen" in capsys.readouterr().out) == bool(expected)
