"""When a web process issues itself a new certificate."""

import copy
import time
from datetime import timedelta
from unittest.mock import Mock

import pytest
from django.utils import timezone

from apps.findings.models import Finding
from project.commands import renewal, tls
from project.commands.endpoint import endpoint_for


@pytest.fixture
def replace_processes():
    return Mock()


@pytest.fixture
def look(db, monkeypatch, tmp_path, replace_processes):
    """Has a web process look at the certificate, and returns the one that a new web process would serve."""
    monkeypatch.setenv("TRIMTAB_TLS", "on")
    monkeypatch.setenv("TRIMTAB_DATA", str(tmp_path))
    before_the_fork = renewal.Renewal(endpoint_for("127.0.0.1", 0), replace_processes)

    def look():
        copy.copy(before_the_fork).look()
        return served.read_bytes()

    with before_the_fork.serving() as served:
        yield look


def test_a_leap_of_the_date_issues_no_certificate_that_agents_would_refuse(look, monkeypatch):
    first, wrong = look(), timezone.now() + timedelta(days=3650)

    monkeypatch.setattr(timezone, "now", lambda: wrong)

    assert look() == first
    assert "restart the web process" in Finding.objects.open().get().remedy


def test_one_new_certificate_is_issued_before_the_warning_is_due(look, monkeypatch, replace_processes):
    first, passed = look(), tls.SERVER_LIFE - timedelta(days=30)
    date, reading = timezone.now() + passed, time.monotonic() + passed.total_seconds()

    monkeypatch.setattr(renewal, "time", Mock(monotonic=lambda: reading))
    monkeypatch.setattr(timezone, "now", lambda: date)
    monkeypatch.setattr(tls, "datetime", Mock(now=lambda _: date))

    assert first != look() == look()
    replace_processes.assert_called_once()


def test_the_start_of_another_server_on_the_same_folder_replaces_no_process(look, replace_processes):
    first = look()

    endpoint_for("127.0.0.1", 1)

    assert look() == first
    replace_processes.assert_not_called()
