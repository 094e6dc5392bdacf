"""Puppet's reports, posted to a real server."""

import socket

import pytest

from tests.support import puppet
from tests.support.fleet import AGENT
from tests.support.puppet_reports import ALIAS_BOMB, SECRET, basic, clear_site, large_report, report
from tests.support.waiting import until

ROUTE = "/api/v1/puppet/reports"


@pytest.fixture
def secret(server):
    yield server.api("POST", "tokens/", {"description": "Puppet's reports", "puppet": "reports"})["secret"]
    clear_site(server)


def test_real_puppet_apply_takes_its_classes_from_the_enc_and_posts_its_report(server, secret, tmp_path):
    if missing := puppet.what_is_missing():
        pytest.skip(missing)
    (conf := tmp_path / "app.conf").write_text("old\n")
    manifest = f"""
        class app($password) {{ file {{ '{conf}': content => "pw=${{password}}\\n" }} }}
        class unused {{ fail('This class was not given.') }}
        if $odd != ['0644', 'no', "é\\u{{1F600}}\\u2028", 1.5] {{ fail("Parameters changed on the way: ${{odd}}") }}
        # An agent's report covers its facts. That of `apply` begins later, so this fact is resolved late.
        $fact = '<% Facter.add(:rack) {{ setcode {{ raise "no rack" }} }}; Facter.value(:rack) %>'
        file {{ '{tmp_path}/rack': content => Deferred('inline_template', [$fact]) }}
        exec {{ 'migrate': command => '/bin/false {SECRET}' }}
    """
    given = {"classes": {"app": {"password": SECRET}}, "parameters": {"odd": ["0644", "no", "é\U0001f600\u2028", 1.5]}}
    server.api("POST", "puppet/classes/", {"host": puppet.CERTNAME, **given})
    env = {"TRIMTAB_URL": server.url, "TRIMTAB_TOKEN": server.api("POST", "tokens/", {"puppet": "enc"})["secret"]}
    options = ["--node_terminus", "exec", "--external_nodes", f"{AGENT} enc", "--show_diff", "--no-preprocess_deferred"]

    done = puppet.apply_with_server(
        tmp_path / "puppet", server.port, manifest, *options, *puppet.reporting_to(server.port, secret), env=env
    )

    assert "Applied catalog" in done.stdout, done.stderr
    assert "Could not send report" not in done.stderr
    finding = server.finding("run.failed", host=puppet.CERTNAME)
    assert finding["cause"].endswith("failed: Exec[migrate] failed: returned 1 instead of one of [0].")
    assert "Facter logged an error for rack," in server.finding("run.warning", host=puppet.CERTNAME)["cause"]
    (run,) = server.rows("runs", host=puppet.CERTNAME)
    assert (run["environment"], run["counts"]["intentional"], run["counts"]["failed"]) == ("production", 2, 1)
    assert any(f"+pw={SECRET}" in event["diff"] for event in server.api("GET", f"runs/{run['id']}/")["events"])
    assert [agent["kind"] for agent in server.rows("agents", host=puppet.CERTNAME)] == ["puppet"]
    assert secret not in server.logs()


@pytest.mark.both_stacks
def test_a_report_of_20_mb_is_read_and_an_alias_bomb_before_it_is_set_aside(server, secret, name):
    body, changed = large_report(20_000_000, host=name)
    bomb = report(host=name) + ALIAS_BOMB + "#" * 200_000

    answers = [server.http.post(ROUTE, content=each, headers=basic(secret)).status_code for each in (bomb, body)]

    assert answers == [202, 202]
    (run,) = until(lambda: server.rows("runs", host=name), "the run", seconds=150)
    assert (run["state"], run["resources"], run["counts"]["intentional"]) == ("failed", changed + 11, changed)
    assert run["warnings"][0].startswith("Only 1,000 of its")
    assert "With its aliases expanded" in server.finding("source.unobserved")["cause"]


@pytest.mark.parametrize(("is_known", "size", "status"), [(True, 32 * 2**20 + 1, b"413"), (False, 20_000_000, b"401")])
def test_a_post_is_refused_before_its_body_is_sent(server, secret, is_known, size, status):
    authorization = basic(secret if is_known else "wrong")["Authorization"]
    head = f"POST {ROUTE} HTTP/1.1\r\nHost: x\r\nAuthorization: {authorization}\r\nContent-Length: {size}\r\n\r\n"

    with socket.create_connection(("127.0.0.1", server.port), timeout=40) as connection:
        connection.sendall(head.encode())
        assert connection.recv(100).split()[1] == status


def test_a_post_that_breaks_off_makes_no_run(server, secret, name):
    body = report("failed_with_skipped", host=name)
    authorization = basic(secret)["Authorization"]
    head = f"POST {ROUTE} HTTP/1.1\r\nHost: x\r\nAuthorization: {authorization}\r\nContent-Length: {len(body)}\r\n\r\n"

    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall((head + body.partition("logs:")[0]).encode())

    assert "The connection ended" in server.finding("source.unobserved")["cause"]
    assert server.rows("runs", host=name) == []
