import ssl
from datetime import timedelta

from cryptography import x509
from cryptography.hazmat.primitives import serialization

from project.commands import tls
from tests.support.waiting import until


def issue(monkeypatch, folder, days, ca_days=365):
    """Returns a file with the key and the certificate, as a CA of the user's own might make it."""
    monkeypatch.setattr(tls, "SERVER_LIFE", timedelta(days=days))
    monkeypatch.setattr(tls, "CA_LIFE", timedelta(days=ca_days))
    return tls.issue(folder, ["127.0.0.1"]).chain


def served(server):
    return x509.load_pem_x509_certificate(ssl.get_server_certificate(("127.0.0.1", server.port)).encode())


def test_a_certificate_is_warned_of_weeks_ahead_and_a_sound_renewal_is_taken_up(own_server, tmp_path, monkeypatch):
    file = issue(monkeypatch, tmp_path / "ours", days=20)
    server = own_server("https", TLS_CERT=file, TLS_CA=tmp_path / "ours/ca.pem")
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
    assert served(server) == first

    issue(monkeypatch, tmp_path / "ours", days=90)
    server.wait_until_clear()
    assert served(server) == x509.load_pem_x509_certificate(file.read_bytes())
    server.agent().add("web")


def test_the_pinned_ca_is_warned_of_behind_a_proxy_too(own_server, tmp_path, monkeypatch):
    issue(monkeypatch, tmp_path, days=90, ca_days=20)
    server = own_server(TLS="off", TLS_CA=tmp_path / "ca.pem")
    server.start_web()

    assert "new --join secret" in server.finding("certificate.expiring")["remedy"]
