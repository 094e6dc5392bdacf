import os
import signal
import ssl
import subprocess
from datetime import timedelta

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from project.commands import tls
from tests.support.programs import program
from tests.support.waiting import PATIENCE, until


def issue(monkeypatch, folder, days, ca_days=365):
    """Returns a file with the key and the certificate, as a CA of the user's own might make it."""
    monkeypatch.setattr(tls, "SERVER_LIFE", timedelta(days=days))
    monkeypatch.setattr(tls, "CA_LIFE", timedelta(days=ca_days))
    return tls.issue(folder, ["127.0.0.1"]).chain


def served(server):
    return x509.load_pem_x509_certificate(ssl.get_server_certificate(("127.0.0.1", server.port)).encode())


def test_a_certificate_is_warned_of_weeks_ahead_and_a_sound_renewal_is_taken_up(own_server, tmp_path, monkeypatch):
    file = issue(monkeypatch, tmp_path / "ours", days=20)
    server = own_server("https", TLS_CERT=file, TLS_CA=tmp_path / "ours/ca.pem", workers=2)
    server.start_web()
    first = served(server)
    finding = server.finding("certificate.expiring")
    assert f"{first.not_valid_after_utc:%Y-%m-%d}" in finding["cause"]

    def remedy():
        return server.finding("certificate.expiring")["remedy"]

    other = issue(monkeypatch, tmp_path / "theirs", days=90)
    file.write_bytes(x509.load_pem_x509_certificate(other.read_bytes()).public_bytes(serialization.Encoding.PEM))
    until(lambda: "not a matching" in remedy(), "a certificate without its key to be refused")
    file.write_bytes(other.read_bytes())
    until(lambda: "another CA" in remedy(), "a certificate that agents would not trust to be refused")
    os.kill(killed := server.web.pids[1], signal.SIGKILL)  # its successor must not read the refused file
    until(lambda: killed not in (pids := server.web_processes()) and len(pids) == 2, "a new web process")
    assert {served(server) for _ in range(20)} == {first}

    first_processes = set(server.web.pids[1:])
    issue(monkeypatch, tmp_path / "ours", days=90)
    until(lambda: not first_processes & set(server.web.pids), "both web processes to be replaced")
    server.wait_until_clear()
    assert served(server) == x509.load_pem_x509_certificate(file.read_bytes())
    server.agent().add("web")


def test_the_pinned_ca_is_warned_of_behind_a_proxy_too(own_server, tmp_path, monkeypatch):
    issue(monkeypatch, tmp_path, days=90, ca_days=20)
    server = own_server(TLS="off", TLS_CA=tmp_path / "ca.pem")
    server.start_web()

    assert "new --join secret" in server.finding("certificate.expiring")["remedy"]


def made_by_openssl(folder, *key_options):
    """The key is in OpenSSL's traditional form, which is not PKCS#8."""
    chain, key, openssl = folder / "chain.pem", folder / "key.pem", program("openssl", "openssl")
    request = ["req", "-x509", "-nodes", "-subj", "/CN=own", "-addext", "subjectAltName=IP:127.0.0.1", "-out", chain]
    subprocess.run([openssl, *request, "-keyout", key, "-newkey", *key_options], check=True, capture_output=True)
    key.write_bytes(subprocess.check_output([openssl, "pkey", "-traditional", "-in", key]))
    return chain, key


def test_a_key_in_the_traditional_form_is_served_to_a_client_that_has_only_tls_1_2(own_server, tmp_path):
    chain, key = made_by_openssl(tmp_path, "rsa:2048")
    server = own_server("https", TLS_CERT=chain, TLS_KEY=key)
    server.start_web()
    old = ssl.create_default_context(cafile=chain)
    old.maximum_version = ssl.TLSVersion.TLSv1_2

    assert httpx.get(f"{server.url}/healthz", verify=old, trust_env=False, timeout=PATIENCE).is_success
    server.web.stop()
    assert not list((server.data / "serving").glob("*.pem"))


@pytest.mark.parametrize(
    ("kind", "spoil", "problem"),
    [
        ("rsa:2048", lambda key: key.unlink(), "No such file or directory"),
        ("rsa:2048", lambda key: key.write_text("no key"), "they are not a matching, unencrypted PEM pair"),
        ("rsa:1024", lambda key: None, "the key must be RSA of 2048"),
    ],
    ids=["missing", "unreadable", "weak"],
)
def test_a_key_that_cannot_be_served_gets_one_clear_line(own_server, tmp_path, kind, spoil, problem):
    chain, key = made_by_openssl(tmp_path, kind)
    spoil(key)
    web = own_server("https", TLS_CERT=chain, TLS_KEY=key).web

    assert web.start().wait() == 1
    (line,) = web.output().splitlines()
    assert line.startswith(f"trimtab: Cannot use TRIMTAB_TLS_CERT {chain} with TRIMTAB_TLS_KEY {key}: {problem}")
