"""What only a real web process shows: cookies and HSTS under TLS, mail by SMTP, and headers as they were sent."""

import re

from tests.support.fleet import unique
from tests.support.waiting import until

SECRET = "s" * 32


def test_under_tls_cookies_are_secure_the_deploy_check_is_clean_and_both_other_ways_in_work(own_server, smtp):
    proxy = {"PROXY_LOGIN_SECRET": SECRET, "PROXY_LOGIN_ROLES": "sre=admin,dev=viewer"}
    server = own_server("https", TLS="on", EMAIL_URL=smtp.url, **proxy)
    server.start_web()
    browser, mailbox = server.http, f"{unique('admin')}@example.org"
    server.api("PATCH", "users/admin/", {"email": mailbox})

    def submit(url, **form):
        browser.get(url)
        form["csrfmiddlewaretoken"] = browser.cookies["trimtab_csrf"]
        assert browser.post(url, data=form, headers={"Origin": server.url}).status_code == 302

    grace = {"X-Trimtab-Proxy-Secret": SECRET, "X-Forwarded-User": "grace", "X-Forwarded-Groups": "dev"}
    assert browser.get("/api/v1/users/", headers=grace).status_code == 403
    assert browser.get("/api/v1/users/", headers=grace | {"X_Forwarded_Groups": "sre"}).status_code == 401

    submit("/password/reset/", email=mailbox)
    (mail,) = until(lambda: smtp.mail_for(mailbox), "the link")
    link = re.search(rf"{server.url}\S+", mail.get_content())[0]
    submit(link, password="a long passphrase", again="a long passphrase")
    submit("/login/", username="admin", password="a long passphrase")

    assert browser.get("/api/v1/users/").raise_for_status().headers["Strict-Transport-Security"] == "max-age=2592000"
    secure = {
        cookie.name for cookie in browser.cookies.jar if cookie.secure and cookie.has_nonstandard_attr("HttpOnly")
    }
    assert secure >= {"trimtab_browser", "trimtab_csrf", "trimtab_session"}
    assert link.rpartition("=")[2] not in server.logs()
    check = server.process("manage", "check", "--deploy", "--fail-level", "WARNING")
    assert check.start().wait() == 0, check.output()
