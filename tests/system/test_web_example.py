"""examples/web, as docs/web-example.md walks through it, with a real server, agent, systemd, apt and nginx."""

import shutil

import pytest

from tests.support.throwaway.web import CONFIGURATION, EXAMPLE, web_example
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("systemd")


def test_a_bare_host_comes_to_serve_follows_its_backends_and_outlives_a_bad_revision(server, systemd_host, tmp_path):
    host = systemd_host
    host.run("! command -v nginx && ! id app")
    with web_example(server, host) as web:
        first = web.run_after("start")
        assert (first["state"], first["counts"]["failed"]) == ("intentional", 0), first
        web.wait_until_served_by(8001, 8002)
        until(lambda: server.rows("rollouts", environment=web.environment)[0]["state"] == "complete", "the rollout")

        server.api("POST", f"hosts/{web.name}/run/")
        second = web.run_after("order")
        assert (second["state"], second["events"]) == ("unchanged", [])

        host.run("systemctl stop app@8002")
        web.wait_until_served_by(8001)
        assert "app@8002" in server.finding("resource.drifted", host=web.name)["subject"]
        host.run("systemctl start app@8002")
        web.wait_until_served_by(8001, 8002)

        good = host.run(f"cat {CONFIGURATION}")
        template = shutil.copytree(EXAMPLE, tmp_path / "web") / "files/nginx.conf.j2"
        template.write_text(template.read_text().replace("proxy_pass", "proxy_pas"))
        pushed = web.push(tmp_path / "web", "--wait", "--timeout", "120")
        assert pushed.returncode != 0
        assert "Its rollout is halted" in pushed.stdout
        assert 'unknown directive "proxy_pas"' in pushed.stdout
        assert host.run(f"cat {CONFIGURATION}") == good
        web.wait_until_served_by(8001, 8002)
