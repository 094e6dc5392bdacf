"""When a web process issues itself a new certificate."""

import time
from datetime import timedelta

import pytest
from django.utils import timezone

from apps.findings.models import Finding
from project.commands import renewal, tls
from project.commands.endpoint import endpoint_for


@pytest.fixture
def look(db, monkeypatch, tmp_path):
    """Has the process look at its certificate, and returns the file that it then serves."""
    monkeypatch.setenv("TRIMTAB_TLS", "on")
    monkeypatch.setattr("project.commands.endpoint.data_folder", lambda: tmp_path)
    (tmp_path / "tls").mkdir()
    endpoint = endpoint_for("127.0.0.1", 0)
    keeper = renewal.Renewal(endpoint, endpoint.certificate.server_context())

    def look():
        keeper.look()
        return endpoint.certificate.chain.read_bytes()

    return look


def test_a_leap_of_the_date_issues_no_certificate_that_agents_would_refuse(look, monkeypatch):
    first, wrong = look(), timezone.now() + timedelta(days=3650)

    monkeypatch.setattr(timezone, "now", lambda: wrong)

    assert look() == first
    assert "restart the web process" in Finding.objects.open().get().remedy


def test_one_new_certificate_is_issued_before_the_warning_is_due(look, monkeypatch):
    first, later = look(), time.monotonic() + (tls.SERVER_LIFE - timedelta(days=30)).total_seconds()

    monkeypatch.setattr(renewal.time, "monotonic", lambda: later)

    assert first != look() == look()
