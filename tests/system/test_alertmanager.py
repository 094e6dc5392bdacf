"""From a fault on a real agent to real Alertmanager."""

from tests.support.pagers import Alertmanager
from tests.support.receiver import Receiver
from tests.support.waiting import until


def test_a_zombie_fires_stays_firing_through_alertmanagers_restart_and_resolves(server, name, tmp_path):
    with Receiver() as pager, Alertmanager(tmp_path, pager) as alertmanager:
        route = {"name": name, "webhook_format": "alertmanager", "webhook_url": alertmanager.url, "services": [name]}
        route = server.api("POST", "alert-routes/", route)
        agent = server.agent()
        agent.write_file(name)
        agent.reload()
        finding = server.finding("service.zombie", host=agent.name)
        (alert,) = until(alertmanager.firing)
        assert (alert["labels"]["host"], alert["labels"]["service"]) == (agent.name, name)
        assert (alert["annotations"]["cause"], alert["annotations"]["cure"]) == (finding["cause"], finding["remedy"])
        assert alert["generatorURL"] == f"{server.url}/findings/{finding['id']}/#cure"
        until(lambda: alertmanager.passed_on("firing"))

        alertmanager.restart()
        (again,) = until(alertmanager.firing, seconds=90)
        assert (again["fingerprint"], alertmanager.passed_on("resolved")) == (alert["fingerprint"], [])

        server.press(finding, "Approve")
        (resolved,) = until(lambda: alertmanager.passed_on("resolved"))
        assert (resolved["annotations"]["summary"].split()[0], alertmanager.firing()) == ("CLEARED:", [])
        server.api("DELETE", f"alert-routes/{route['id']}/")
