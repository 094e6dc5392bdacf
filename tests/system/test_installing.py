"""The wheels, installed and run outside the checkout. Of the tests' libraries they get only those that they ask for."""

import subprocess
import zipfile

from tests.support.fleet import client
from tests.support.installs import ROOT, install
from tests.support.programs import Process, free_port
from tests.support.waiting import until


def test_the_servers_wheel_runs_the_main_job(own_server, tmp_path):
    _, commands = install(ROOT, tmp_path / "install")
    server, agent_port = own_server(), free_port()
    command = [commands / "trimtab", "up", "--data", server.data, "--bind", f"127.0.0.1:{server.port}"]
    command += ["--agent-http", f"127.0.0.1:{agent_port}", "--agent-dns", "off"]
    (server.data / "services.d").mkdir(parents=True, exist_ok=True)
    (server.data / "services.d/billing.hcl").write_text('service { name = "billing" }')
    process = Process(command, server.folder / "up.log", server.env | {"PYTHONPATH": ""}, cwd=tmp_path).start()
    try:
        until(lambda: "Trimtab is up" in process.output() or not process.running, "the banner", seconds=120)
        finding = server.finding("service.zombie")
        with client(server.url) as browser:
            browser.get("/login/")
            form = {"username": "admin", "password": server.admin_password}
            browser.post("/login/", data=form | {"csrfmiddlewaretoken": browser.cookies["trimtab_csrf"]})
            assert "billing" in browser.get("/").text
            assert "no client finds it" in browser.get(finding["runbook_url"]).text
            assert browser.get("/static/trimtab/console.css").is_success
    finally:
        process.stop()
    assert "J2" in subprocess.check_output([commands / "trimtab", "simulate", "--list"], env={}, text=True)
    for_production = "import project.redis_broker, django.db.backends.postgresql.psycopg_any"
    subprocess.run([commands / "python", "-c", for_production], cwd=tmp_path, env={}, check=True)


def test_the_agents_wheel_holds_and_needs_nothing_of_the_server(tmp_path):
    wheel, commands = install(ROOT / "agent", tmp_path / "install")
    (site := tmp_path / "site.yaml").write_text(f"resources: [{{type: file, path: {tmp_path}/motd, content: Hello}}]")

    subprocess.run([commands / "trimtab-agent", "apply", site, "--data", "data"], cwd=tmp_path, env={}, check=True)

    assert (tmp_path / "motd").read_text() == "Hello"
    for verb, status, words in (("status", 3, "Set TRIMTAB_URL"), ("up", 1, "comes with the server's package")):
        done = subprocess.run([commands / "trimtab", verb], cwd=tmp_path, env={}, capture_output=True, text=True)
        assert (done.returncode, words in done.stdout + done.stderr) == (status, True)
    with zipfile.ZipFile(wheel) as files:
        (about,) = [name for name in files.namelist() if name.endswith("/METADATA")]
        assert {name.split("/")[0] for name in files.namelist()} == {"trimtab_agent", about.split("/")[0]}
        assert "django" not in files.read(about).decode().lower()
