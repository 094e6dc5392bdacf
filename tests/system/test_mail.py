"""From a fault on a real agent to a real SMTP server."""

from tests.support.fleet import unique
from tests.support.smtp import MailServer, body
from tests.support.waiting import until


def routed_agent(server):
    environment = unique("environment")
    address = f"{environment}@example.org"
    route = server.api(
        "POST", "alert-routes/", {"name": environment, "recipients": [address], "environments": [environment]}
    )
    return server.agent(environment=environment), address, route


def all_mail(server, smtp, route, address):
    """A route's mail goes in order, so once a test mail is in, all that was due before it is too."""
    server.api("POST", f"alert-routes/{route['id']}/test/")
    until(lambda: any("TEST" in mail["Subject"] for mail in smtp.mail_for(address)))
    return smtp.mail_for(address)[:-1]


def test_a_zombie_sends_one_mail_and_its_cure_one_more(server, smtp, name):
    agent, address, route = routed_agent(server)
    agent.write_file(name)
    agent.reload()
    finding = server.finding("service.zombie", host=agent.name)
    until(lambda: smtp.mail_for(address))

    agent.write_file(name, server.token(name))
    agent.reload()
    until(lambda: len(smtp.mail_for(address)) > 1)

    opened, cleared = all_mail(server, smtp, route, address)
    assert opened["Subject"] == f"[Trimtab] CRITICAL: Zombie service: {name} on {agent.name}"
    assert cleared["Subject"] == f"[Trimtab] CLEARED: Zombie service: {name} on {agent.name}"
    link = f"{server.url}/findings/{finding['id']}/#cure"
    for words in (finding["cause"], finding["remedy"], link):
        assert words in body(opened, "plain")
    assert f'href="{link}"' in body(opened, "html")


def test_a_dead_host_with_50_services_is_one_mail_which_waits_for_the_mail_server(own_server):
    smtp = MailServer()
    server = own_server(HEARTBEAT=2, EMAIL_URL=smtp.url, ALERT_TO="ops@example.org", ALERT_GRACE=8).start()
    agent = server.agent()
    for number in range(50):
        agent.add(f"service-{number}")

    agent.process.kill()

    until(lambda: [each for each in server.rows("deliveries") if "Connection refused" in each["error"]])
    assert len(server.findings()) == 51
    smtp.start()
    try:
        agent.start()
        until(lambda: len(smtp.mail_for("ops@example.org")) > 1)
        mails = all_mail(server, smtp, server.rows("alert-routes")[0], "ops@example.org")
    finally:
        smtp.stop()
    assert [mail["Subject"] for mail in mails] == [
        f"[Trimtab] {state}: Silent agent: {agent.name} (51 findings)" for state in ("CRITICAL", "CLEARED")
    ]
