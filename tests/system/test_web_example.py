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
        first = web.first_run(trigger="start")
        assert (first["state"], first["counts"]["failed"]) == ("intentional", 0), first
        web.wait_until_served_by(8001, 8002)
        until(lambda: server.rows("rollouts", environment=web.environment)[0]["state"] == "complete", "the rollout")

        server.api("POST", f"hosts/{web.name}/run/")
        second = web.first_run(trigger="order")
        assert (second["state"], second["events"]) == ("unchanged", [])

        host.run("systemctl stop app@8002")
        web.wait_until_served_by(8001)
        assert "app@8002" in server.finding("resource.drifted", host=web.name)["subject"]
        host.run("systemctl start app@8002")
        web.wait_until_served_by(8001, 8002)

        good = host.run(f"cat {CONFIGURATION}")
        template = shutil.copytree(EXAMPLE, tmp_path / "web") / "files/nginx.conf.j2"
        template.write_text(template.read_text().replace("proxy_pass", "proxy_pas"))
        pushed = web.env("push", tmp_path / "web", "--timeout", "240")
        assert pushed.returncode == 3, pushed.stdout
        assert "Its rollout is halted" in pushed.stdout
        assert 'unknown directive "proxy_pas"' in web.first_run(state="failed")["events"][0]["message"]
        assert host.run(f"cat {CONFIGURATION}") == good
        web.wait_until_served_by(8001, 8002)

        rolled_back = web.env("rollback", "--timeout", "240")
        assert rolled_back.returncode == 0, rolled_back.stdout
        assert host.run(f"cat {CONFIGURATION}") == good
