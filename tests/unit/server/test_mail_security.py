"""Mail over STARTTLS and TLS, with a login, from TRIMTAB_EMAIL_URL to a real SMTP server."""

import ssl

import pytest
from aiosmtpd.smtp import AuthResult

from apps.alerts.actions import send_test
from apps.alerts.models import Channel, Route
from apps.alerts.sending import send_in_order
from apps.core.actor import SYSTEM
from project import environment
from tests.support.nginx import self_signed
from tests.support.smtp import MailServer

OPS, LOGIN = "ops@example.org", "me%40example.org:pass%2Fword"
pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data", "ignore:Requiring AUTH while not requiring TLS")


@pytest.fixture
def logins():
    return []


@pytest.fixture(params=["smtp+tls", "smtp+ssl"])
def scheme(request):
    return request.param


@pytest.fixture
def smtp(scheme, logins, tmp_path, monkeypatch):
    def authenticate(_server, _session, _envelope, _mechanism, given):
        logins.append(given)
        return AuthResult(success=given == (b"me@example.org", b"pass/word"), handled=False)

    chain, key = self_signed(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(chain))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(chain, key)
    starttls = {"tls_context": context, "require_starttls": True}
    from_the_start = {"ssl_context": context, "auth_require_tls": False}  # aiosmtpd counts only STARTTLS as TLS
    tls = starttls if scheme == "smtp+tls" else from_the_start
    server = MailServer().start(authenticator=authenticate, auth_required=True, **tls)
    yield server
    server.stop()


@pytest.fixture
def mail(settings, monkeypatch):
    def by(url):
        monkeypatch.setenv("TRIMTAB_EMAIL_URL", url)
        for name, value in environment.email().items():
            setattr(settings, name, value)
        route = Route.objects.create(name="ops", recipients=[OPS])
        (delivery,) = send_test(route, actor=SYSTEM)
        send_in_order(route.pk, Channel.EMAIL)
        delivery.refresh_from_db()
        return delivery

    return by


def test_mail_goes_out_after_a_login(smtp, scheme, mail):
    delivery = mail(f"{scheme}://{LOGIN}@127.0.0.1:{smtp.port}")
    assert (delivery.state, delivery.error, len(smtp.mail_for(OPS))) == ("sent", "", 1)


def test_a_wrong_password_is_named_and_the_mail_waits(smtp, scheme, mail):
    delivery = mail(f"{scheme}://me:hunter2@127.0.0.1:{smtp.port}")
    assert (delivery.state, "answered 535" in delivery.error, "hunter2" in delivery.error) == ("pending", True, False)


def test_a_server_that_is_not_trusted_gets_no_password(smtp, scheme, mail, logins, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    delivery = mail(f"{scheme}://{LOGIN}@127.0.0.1:{smtp.port}")
    assert (delivery.state, "certificate verify failed" in delivery.error, logins) == ("pending", True, [])


def test_a_server_that_offers_no_starttls_gets_no_mail(mail):
    plain = MailServer().start()
    try:
        delivery = mail(f"smtp+tls://{LOGIN}@127.0.0.1:{plain.port}")
    finally:
        plain.stop()
    assert (delivery.state, "STARTTLS" in delivery.error, plain.mail_for(OPS)) == ("pending", True, [])
