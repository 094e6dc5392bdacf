"""A revision breaks a check on a real agent, and the finding says so by itself."""

import base64
import json

from tests.support.fleet import unique
from tests.support.markers import logged_in
from tests.support.smtp import body
from tests.support.waiting import until


def test_a_finding_names_the_revision_and_the_file_that_broke_its_check(server, smtp, tmp_path, name):
    environment, conf, gate = unique("prod"), tmp_path / "app.conf", tmp_path / "gate"

    def push(content, *more):
        manifest = json.dumps({"resources": [{"type": "file", "path": str(conf), "content": content}, *more]})
        files = {"site.yaml": base64.b64encode(manifest.encode()).decode()}
        return server.api("POST", f"environments/{environment}/revisions/", {"files": files})["revision"][:12]

    def changes():
        return [each["text"] for each in server.api("GET", f"findings/{finding['id']}/")["changes"]]

    push("good")
    agent = server.agent("--configure", "--allow-plain-http", "--enable-script-checks", environment=environment)
    until(lambda: server.rows("runs", host=agent.name), "the first run")
    agent.add(name, Check={"Args": ["sh", "-c", f"grep -q good {conf} || exit 2"], "Interval": "1s"})
    until(lambda: server.passing(name), "the check to pass")

    # The run goes on until the gate opens, so the check fails before the server has heard what changed.
    wait = f"until test -e {gate}; do sleep 0.1; done"
    revision = push("broken", {"type": "command", "name": "reload", "run": wait, "on_change": str(conf)})
    finding = server.finding("check.failing", host=agent.name)
    assert [text for text in changes() if revision in text and text.endswith("Its run has not been reported yet.")]

    gate.touch()
    broke_it = f"A run of revision {revision} changed file {conf}, command reload."
    until(lambda: changes()[0].startswith(broke_it), "the finding to name the file")
    assert broke_it in logged_in(server, "admin", server.admin_password).get(f"/findings/{finding['id']}/").text
    kinds = [each["kind"] for each in server.rows(f"hosts/{agent.name}/timeline")]
    assert {"run", "revision", "check", "finding", "action"} == set(kinds)

    address = f"{environment}@example.org"
    server.api("POST", "alert-routes/", {"name": environment, "recipients": [address], "environments": [environment]})
    until(
        lambda: [mail for mail in smtp.mail_for(address) if broke_it in body(mail, "plain")], "an alert that names it"
    )

    push("good again")
    server.wait_until_clear(environment=environment)
