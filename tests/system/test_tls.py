import socket
import ssl
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import msgspec
import pytest

from project.commands import tls
from tests.support.nginx import nginx, self_signed, shipped_example
from tests.support.programs import free_port, is_listening
from tests.support.waiting import PATIENCE, until
from trimtab_agent.shared import wire
from trimtab_agent.shared.credentials import split_join_secret


def test_the_join_secret_pins_the_servers_own_ca(own_server, tmp_path):
    server = own_server("https", TLS="on")
    server.start_web()
    agent = server.agent()
    agent.add("web")
    verifying = ssl.create_default_context(cafile=server.data / "tls" / "ca.pem")
    assert httpx.get(f"{server.url}/healthz", verify=verifying, trust_env=False, timeout=PATIENCE).is_success

    key, _ = server.join_secret().split(".")
    misled = server.new_agent(join=f"{key}.{'0' * 64}").start(connected=False)
    unpinned = server.new_agent(join=key).start(connected=False)
    until(lambda: "not the one that the join secret names" in misled.status())
    until(lambda: "does not trust" in unpinned.status())
    assert server.rows("join-tokens")[0]["uses"] == 0

    server.web.stop()
    server.start_web()
    until(lambda: agent.register("second").is_success, "the agent to trust the renewed certificate")

    server.web.stop()
    (server.data / "tls" / "ca.key").unlink()
    tls.issue(server.data / "tls", ["127.0.0.1"])
    server.start_web()
    until(lambda: "does not trust" in agent.status(), "the agent to refuse another CA")


def test_a_certificate_of_the_users_own_is_served_and_pinned(own_server, tmp_path):
    chain, key = self_signed(tmp_path)
    server = own_server("https", TLS_CERT=chain, TLS_KEY=key)
    server.start_web()

    server.agent().add("web")

    assert server.passing("web") == ["web"]
    assert ssl.get_server_certificate(("127.0.0.1", server.port)) == chain.read_text()
    wrong_name = server.new_agent(url=f"https://localhost:{server.port}").start(connected=False)
    until(lambda: "does not trust" in wrong_name.status())


def test_agents_and_the_console_work_behind_the_shipped_nginx_example(own_server, tmp_path):
    chain, key = self_signed(tmp_path)
    port = free_port()
    public = f"https://127.0.0.1:{port}"
    server = own_server(TLS="off", TLS_CA=chain, PUBLIC_URL=public)
    server.start_web()
    proxy = nginx(tmp_path, shipped_example(tmp_path, port, server.port, chain, key)).start()
    try:
        until(lambda: is_listening(port))
        agent = server.agent(url=public)
        agent.add("web")
        assert server.passing("web") == ["web"]

        verifying = ssl.create_default_context(cafile=chain)
        with httpx.Client(base_url=public, verify=verifying, trust_env=False, timeout=PATIENCE) as browser:
            browser.get("/login/")
            form = {"username": "admin", "password": server.admin_password}
            form["csrfmiddlewaretoken"] = browser.cookies["trimtab_csrf"]
            assert browser.post("/login/", data=form, headers={"Origin": public}).status_code == 302
            assert browser.get("/").status_code == 200

            read = f"/v1/health/service/web?token={server.admin_secret}"
            with ThreadPoolExecutor() as pool:
                blocking = pool.submit(browser.get, f"{read}&index={browser.get(read).headers['X-Consul-Index']}")
                agent.deregister("web")
                assert blocking.result().json() == []

            server.stop_agents()
            server.web.stop()
            secret = server.admin_secret
            for path in (read, "/v1/acl/token/short-secret", f"/v1/other/{secret}", "/agent/v1/hello"):
                assert browser.get(path).status_code == 502
        until(lambda: "/agent/v1/hello" in (tmp_path / "trimtab-error.log").read_text())
        logs = proxy.output() + "".join(each.read_text() for each in tmp_path.glob("trimtab*.log"))
        assert '/v1/health/service/web" 502' in logs
        assert '/v1/acl/token/[hidden]" 502' in logs
        assert (secret in logs, "short-secret" in logs) == (False, False)
    finally:
        server.stop_agents()
        proxy.stop()


@pytest.mark.parametrize(("trusted", "address"), [("127.0.0.0/8", "192.0.2.1"), ("192.0.2.9", "127.0.0.1")])
def test_only_a_trusted_proxy_may_name_an_agents_address(own_server, trusted, address):
    server = own_server(TRUSTED_PROXIES=trusted)
    server.start_web()
    key, _ = split_join_secret(server.join_secret())
    enrol = wire.Enrol(join_key=key, agent_id=uuid.uuid4(), secret="s" * 43, name="web-1", machine="m", address="")
    body = msgspec.json.encode(enrol)
    head = f"POST {wire.PREFIX}enrol HTTP/1.1\r\nX-Forwarded-For: 192.0.2.1\r\nContent-Length: {len(body)}\r\n\r\n"

    with socket.create_connection(("127.0.0.1", server.port), PATIENCE) as connection:
        connection.sendall(head.encode() + body)
        assert connection.recv(4096).startswith(b"HTTP/1.1 200")

    assert server.api("GET", "hosts/web-1/")["address"] == address
