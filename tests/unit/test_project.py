import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from django.core.exceptions import ImproperlyConfigured
from kombu import Connection

from project import environment
from project.commands.endpoint import endpoint_for
from project.folder_broker import Transport, folder_options
from tests.support.waiting import until


def test_a_message_is_whole_before_a_worker_can_see_it(tmp_path, monkeypatch):
    """This overrides a private method of kombu's, so the test shows when kombu stops calling it."""
    seen = []
    rename = Path.rename

    def spy(draft, to):
        seen.append((draft.suffix, draft.is_file() and draft.read_text()))
        return rename(draft, to)

    monkeypatch.setattr(Path, "rename", spy)

    with Connection(transport=Transport, transport_options=folder_options(tmp_path)) as connection:
        queue = connection.SimpleQueue("jobs")
        queue.put({"n": 1})
        assert queue.get(timeout=5).payload == {"n": 1}

    suffix, text = seen[0]
    assert (suffix, text[-1]) == (".draft", "}")


def test_a_queue_leaves_no_file_that_another_process_could_find_half_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where kombu would put a folder that it was not given
    with Connection(transport=Transport, transport_options=folder_options(tmp_path)) as connection:
        queue = connection.SimpleQueue("mail", no_ack=True)
        queue.put("send")
        assert queue.get(timeout=5).payload == "send"

    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_message_wakes_a_waiting_worker(tmp_path, monkeypatch):
    monkeypatch.setattr("project.folder_broker.LONGEST_WAIT", 3600)

    def connect():
        return Connection(transport=Transport, transport_options=folder_options(tmp_path))

    with connect() as worker, connect() as web, ThreadPoolExecutor() as pool:
        queue = worker.SimpleQueue("urgent")
        taken = pool.submit(queue.get, timeout=90)
        until(lambda: list(tmp_path.glob("bells/*.bell")))
        web.SimpleQueue("urgent").put("now")

        assert taken.result(timeout=45).payload == "now"


def test_beyond_loopback_the_server_speaks_tls_unless_told_not_to(tmp_path, monkeypatch):
    monkeypatch.setenv("TRIMTAB_DATA", os.fspath(tmp_path))
    assert endpoint_for("127.0.0.1", 8000).local_url == "http://127.0.0.1:8000"

    assert endpoint_for("0.0.0.0", 8000).local_url == "https://127.0.0.1:8000"
    ca = (tmp_path / "tls" / "ca.pem").read_text()
    assert endpoint_for("::", 8000).certificate.ca.read_text() == ca

    monkeypatch.setenv("TRIMTAB_TLS", "off")
    assert endpoint_for("0.0.0.0", 8000).certificate is None


def test_the_mail_url_gives_port_login_and_tls(monkeypatch):
    monkeypatch.setenv("TRIMTAB_EMAIL_URL", "smtp+tls://me%40example.org:p%2Fw@mail.example.org")

    assert list(environment.email().values()) == ["mail.example.org", 587, "me@example.org", "p/w", True, False]


@pytest.mark.parametrize("login", ["me:pä", "me:p%C3%A4", "me:p%E4", "mä:p"])
def test_a_mail_login_that_smtp_cannot_carry_is_refused(monkeypatch, login):
    monkeypatch.setenv("TRIMTAB_EMAIL_URL", f"smtp+tls://{login}@mail.example.org")

    with pytest.raises(ImproperlyConfigured, match="TRIMTAB_EMAIL_URL must be of ASCII"):
        environment.email()


@pytest.mark.parametrize("url", ["mail:25", "smtp://me:hunter2@mail:99999", "http://me:hunter2@mail", "smtp:mail"])
def test_a_bad_url_is_named_but_not_quoted(monkeypatch, url):
    monkeypatch.setenv("TRIMTAB_EMAIL_URL", url)

    with pytest.raises(ImproperlyConfigured, match="TRIMTAB_EMAIL_URL must be a URL such as") as raised:
        environment.email()
    assert "hunter2" not in str(raised.value)


def test_a_misspelt_setting_is_named_and_a_clients_variable_is_not(monkeypatch):
    monkeypatch.setattr(os, "environ", dict.fromkeys(("TRIMTAB_ALERTS_TO", "TRIMTAB_URL", "TRIMTAB_TOKEN"), "x"))
    environment.addresses("TRIMTAB_ALERT_TO")

    assert environment.misspellings() == [
        "TRIMTAB_ALERTS_TO is no setting, and is ignored. Did you mean TRIMTAB_ALERT_TO?"
    ]
