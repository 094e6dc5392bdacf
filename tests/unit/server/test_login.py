import re
import shlex

import pytest
from django.contrib.auth.hashers import MD5PasswordHasher
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError, call_command
from django.test import Client

from apps.access.actions import save_user
from apps.access.login import browsers, passwords, throttle
from apps.access.models import LoginAttempt, Tenant, User
from apps.core.actor import SYSTEM
from apps.core.models import AuditEntry
from project import environment
from project.commands.prepare import describe_login

PASSWORD, NEW = "a long passphrase", "another long passphrase"
NEW_TWICE = {"password": NEW, "again": NEW}
SECRET = "s" * 32
IN, WRONG, THROTTLED = 302, 200, 429


@pytest.fixture
def ada():
    user = User(username="ada", role="admin", email="ada@example.org")
    save_user(user, actor=SYSTEM, password=PASSWORD)
    return user


@pytest.fixture
def low_limits(monkeypatch):
    for name, most in {"MOST_BY_ONE_CALLER": 2, "MOST_BY_ACCOUNT": 3, "MOST_BY_ADDRESS": 3}.items():
        monkeypatch.setattr(throttle, name, most)


def log_in(password=PASSWORD, name="ada", address="192.0.2.1", browser=None):
    return (browser or Client()).post("/login/", {"username": name, "password": password}, REMOTE_ADDR=address)


def status(*arguments, **options):
    return log_in(*arguments, **options).status_code


@pytest.mark.parametrize("name", ["ada", "nobody"])
def test_after_five_guesses_no_password_is_looked_at_whether_or_not_the_user_exists(ada, clock, monkeypatch, name):
    assert [status("guess", name) for _ in range(5)] == [WRONG] * 5
    clock.advance(600)
    monkeypatch.delattr(MD5PasswordHasher, "encode")

    refused = log_in(PASSWORD, name)

    assert (refused.status_code, refused["Retry-After"]) == (THROTTLED, "300")
    assert "Try again in 5 minutes" in refused.text


def test_what_was_typed_as_a_name_is_not_stored():
    """It may be a password. A name such as "ada" would not do here: it is hexadecimal, so some digests hold it."""
    assert status("guess", PASSWORD) == WRONG

    (attempt,) = LoginAttempt.objects.values()
    assert PASSWORD not in str(attempt)


def test_the_limit_lapses_and_leaves_no_rows(ada, clock, low_limits):
    assert [status("guess"), status("guess"), status()] == [WRONG, WRONG, THROTTLED]
    clock.advance(900)

    assert (status(), LoginAttempt.objects.count()) == (IN, 0)


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_clock_step_neither_lifts_nor_lengthens_the_limit(ada, clock, low_limits, step):
    assert [status("guess"), status("guess")] == [WRONG, WRONG]

    clock.step(step)

    assert log_in()["Retry-After"] == "900"
    clock.advance(900)
    assert status() == IN


def test_one_address_cannot_try_many_accounts_even_by_logging_in_between(ada, low_limits):
    tries = [("guess", "a"), ("guess", "b"), (PASSWORD, "ada"), ("guess", "c"), ("guess", "d")]

    assert [status(*each, f"2001:db8::{n}") for n, each in enumerate(tries)] == [WRONG, WRONG, IN, WRONG, THROTTLED]
    assert status(address="2001:db8:0:1::1") == IN


def test_strangers_cannot_keep_out_a_browser_that_has_logged_in(ada, low_limits):
    save_user(User(username="eve"), actor=SYSTEM, password=PASSWORD)
    adas, eves = Client(), Client()
    assert (status(browser=adas), status(name="eve", browser=eves)) == (IN, IN)

    assert [status("guess", address=f"192.0.2.{n}") for n in range(4)] == [WRONG] * 3 + [THROTTLED]

    assert (status(browser=eves), status(browser=adas), status()) == (THROTTLED, IN, THROTTLED)
    assert [status("guess", browser=adas) for _ in range(3)] == [WRONG, WRONG, THROTTLED]


def test_a_shared_browser_is_known_to_its_latest_accounts(ada, monkeypatch):
    monkeypatch.setattr(browsers, "MOST_ACCOUNTS", 2)
    for name in ("bob", "eve"):
        save_user(User(username=name), actor=SYSTEM, password=PASSWORD)
    shared = Client()
    shared.cookies[browsers.COOKIE] = "not|a:mark"
    assert [status(name=name, browser=shared) for name in ("eve", "ada", "bob", "bob")] == [IN] * 4

    request = shared.get("/login/").wsgi_request

    assert [name for name in ("ada", "bob", "eve") if browsers.caller_of(request, name).browser] == ["ada", "bob"]


def test_an_admin_or_the_command_unblocks(ada, low_limits, console):
    url = "/api/v1/users/ada/unblock/"
    for unblock in (lambda: console.post(url), lambda: call_command("unblock", "ada")):
        assert [status("guess"), status("guess"), status()] == [WRONG, WRONG, THROTTLED]
        assert url in console.get("/users/").text
        unblock()
        assert (AuditEntry.objects.first().detail, status()) == ({"failed_logins": 2}, IN)


def test_a_password_change_needs_the_present_one_and_ends_other_sessions(ada):
    here, elsewhere = Client(), Client()
    assert (status(browser=here), status(browser=elsewhere)) == (IN, IN)

    def change(**fields):
        return here.post("/password/", {"present": PASSWORD, **NEW_TWICE, **fields})

    assert "not your present password" in change(present="guess").text
    assert "The two differ" in change(again="other").text
    assert "too short" in change(password="short", again="short").text
    assert change().status_code == 302
    assert AuditEntry.objects.first().action == "user.change-password"
    assert [each.get("/api/v1/users/").status_code for each in (here, elsewhere)] == [200, 401]
    assert (status(), status(NEW)) == (WRONG, IN)


def test_a_stolen_session_cannot_guess_the_password_freely(ada, low_limits):
    thief = Client()
    thief.force_login(ada)

    guesses = [thief.post("/password/", {"present": "guess", **NEW_TWICE}).status_code for _ in range(3)]

    assert guesses == [WRONG, WRONG, THROTTLED]


@pytest.fixture
def ask_reset(settings, django_capture_on_commit_callbacks):
    settings.EMAIL_HOST, settings.PUBLIC_URL = "127.0.0.1", "https://trimtab.example.org"  # tests keep mail in memory

    def ask(email="ADA@example.org"):
        with django_capture_on_commit_callbacks(execute=True):
            response = Client().post("/password/reset/", {"email": email}, headers={"Host": "evil.example"})
        passwords._mailer.submit(int).result()  # it sends in order
        return response

    return ask


def link_in(mail):
    return re.search(r"^https://trimtab\.example\.org(/\S+)$", mail.body, re.MULTILINE)[1]


def test_a_mailed_link_sets_the_password_once_even_while_strangers_guess(ada, ask_reset, mailoutbox, low_limits):
    ask_reset()
    (mail,), browser = mailoutbox, Client()
    link = link_in(mail)

    assert (mail.to, browser.get(link).status_code) == (["ada@example.org"], 200)
    assert [browser.get(link.replace(*swap)).status_code for swap in [("token=", "token=1"), ("r=", "r=x")]] == [
        403
    ] * 2
    assert [browser.post(link, NEW_TWICE).status_code for _ in range(2)] == [302, 403]
    assert [entry.action for entry in AuditEntry.objects.all()[:2]] == ["user.reset-password", "user.ask-reset"]
    assert [status("guess", address=f"192.0.2.{n}") for n in range(4)][-1] == THROTTLED
    assert status(NEW, browser=browser) == IN


def test_the_command_that_a_start_names_gets_an_admin_in_while_strangers_guess(ada, low_limits, monkeypatch, capsys):
    User.objects.update(username="admin")
    monkeypatch.setenv("TRIMTAB_PUBLIC_URL", "http://127.0.0.1:9000")
    words, browser = shlex.split(describe_login(None)[0]), Client()
    assert "TRIMTAB_PUBLIC_URL=http://127.0.0.1:9000" in words

    call_command(*words[-2:])

    link = capsys.readouterr().out.strip()
    assert [browser.post(link, NEW_TWICE).status_code for _ in range(2)] == [302, 403]
    assert [entry.action for entry in AuditEntry.objects.all()[:2]] == ["user.reset-password", "user.make-reset-link"]
    assert [status("guess", "admin", f"192.0.2.{n}") for n in range(4)][-1] == THROTTLED
    assert status(NEW, "admin", browser=browser) == IN


def test_the_command_prints_no_link_that_would_not_work(ada):
    User.objects.update(is_active=False)
    for name, words in {"ada": "is locked", "nobody": "no user named"}.items():
        with pytest.raises(CommandError, match=words):
            call_command("resetlink", name)


def test_a_link_ends_with_its_time_or_its_account(ada, ask_reset, mailoutbox, settings):
    ask_reset()
    link = link_in(mailoutbox[0])

    User.objects.update(is_active=False)
    assert Client().get(link).status_code == 403
    User.objects.update(is_active=True)
    settings.PASSWORD_RESET_TIMEOUT = -1
    assert Client().get(link).status_code == 403


def test_a_link_ends_after_an_hour_even_if_the_clock_is_set_back(ada, clock):
    link = passwords.make_link(ada, actor=SYSTEM)
    assert Client().get(link).status_code == 200

    clock.advance(3601)
    clock.step(-3601)

    assert Client().get(link).status_code == 403


def test_asking_for_a_link_tells_nothing_and_is_throttled(ada, ask_reset, mailoutbox):
    def answers(email):
        return [(each.status_code, each.get("Location")) for each in map(ask_reset, [email] * 4)]

    assert answers("ada@example.org") == answers("nobody@example.org") == [(302, "/login/")] * 3 + [(429, None)]
    assert len(mailoutbox) == 3


def test_with_no_mail_server_the_page_says_what_to_do_instead(ada):
    assert "resetlink" in Client().post("/password/reset/", {"email": ada.email}).text


@pytest.fixture
def proxied(settings, monkeypatch):
    monkeypatch.setenv("ROLES", "sre=admin, dev=viewer, acme staff=tenant:acme, rival=tenant:rival")
    settings.PROXY_LOGIN_SECRET, settings.PROXY_LOGIN_ROLES = SECRET, environment.group_roles("ROLES")

    def browser(groups, name="grace", secret=SECRET, **options):
        headers = {"X-Forwarded-User": name, "X-Forwarded-Groups": groups, "X-Trimtab-Proxy-Secret": secret}
        return Client(headers=headers, **options)

    return browser


def test_the_role_follows_the_groups_on_each_request(proxied):
    Tenant.objects.create(name="acme")

    def reach(groups):
        return [proxied(groups).get(f"/api/v1/{route}/").status_code for route in ("users", "hosts", "images")]

    assert reach("dev, other, sre") == [200, 200, 200]
    assert reach("dev") == [403, 200, 200]
    assert reach("acme staff") == [403, 403, 200]
    assert reach("other") == [401, 401, 401]
    assert [entry.action for entry in AuditEntry.objects.all()] == ["user.update", "user.update", "user.create"]
    assert User.objects.get().tenant.name == "acme"


def test_a_proxy_login_has_no_session_no_password_and_no_pass_for_other_sites(proxied):
    browser = proxied("sre", enforce_csrf_checks=True)

    assert browser.get("/password/").status_code == 409
    assert "trimtab_session" not in browser.cookies
    assert browser.post("/api/v1/tokens/", {}, content_type="application/json").status_code == 403


@pytest.mark.parametrize(
    ("caller", "reason"),
    [
        ({"secret": ""}, "lacks the proxy"),
        ({"secret": "é" * 32}, "lacks the proxy"),
        ({"name": "ADA"}, "is a local account"),
        ({"name": "locked"}, "has locked"),
        ({"name": "eve,grace"}, "cannot be used"),
        ({"groups": "SRE"}, "none of your groups"),
        ({"groups": "rival"}, "does not exist"),
        ({"groups": "rival,acme staff"}, "belongs to one"),
        ({"asgi.scope": {"headers": [(b"x_forwarded_groups", b"sre")]}}, "underscores"),
    ],
)
def test_whom_the_proxy_cannot_vouch_for_is_told_why_and_can_still_use_a_password(ada, proxied, caller, reason):
    User.objects.create(username="locked", source="proxy", is_active=False)
    browser = proxied(**{"groups": "sre"} | caller)

    assert reason in browser.get("/users/", follow=True).text
    assert User.objects.count() == 2
    assert (status(browser=browser), browser.get("/api/v1/users/").status_code) == (IN, 200)


def test_proxy_headers_mean_nothing_by_default():
    headers = {"X-Forwarded-User": "grace", "X-Forwarded-Groups": "admin", "X-Trimtab-Proxy-Secret": ""}

    assert Client(headers=headers).get("/api/v1/hosts/").status_code == 401


def test_an_admin_hands_an_account_to_the_proxy_but_not_the_last_local_admin(ada, api, proxied):
    proxied("sre").get("/api/v1/hosts/")
    assert api.patch("/api/v1/users/ada/", {"source": "proxy"}).status_code == 409
    assert "password" in api.patch("/api/v1/users/grace/", {"source": "local"}).json()
    assert api.patch("/api/v1/users/grace/", {"source": "local", "password": NEW}).status_code == 200

    assert api.patch("/api/v1/users/ada/", {"source": "proxy"}).status_code == 200

    assert (status(), proxied("dev", "ada").get("/api/v1/hosts/").status_code) == (WRONG, 200)


@pytest.mark.parametrize(
    ("read", "text"),
    [(environment.group_roles, "sre=root"), (environment.group_roles, "a=tenant"), (environment.secret, "short")],
)
def test_a_bad_proxy_setting_is_named(monkeypatch, read, text):
    monkeypatch.setenv("TRIMTAB_SETTING", text)

    with pytest.raises(ImproperlyConfigured, match="TRIMTAB_SETTING must be"):
        read("TRIMTAB_SETTING")
