import email
import email.policy
import re
from functools import cache

from aiosmtpd.controller import Controller

from tests.support.programs import free_port


class MailServer:
    """A real SMTP server. It refuses any address that starts with "nobody", and all while `refusal` is set."""

    def __init__(self):
        self.port = free_port()
        self.url = f"smtp://127.0.0.1:{self.port}"
        self.refusal = ""
        self._received = []
        self._controller = None

    def start(self, **options):
        self._controller = Controller(
            self, hostname="127.0.0.1", port=self.port, server_hostname="mail", ready_timeout=30, **options
        )
        self._controller.start()
        return self

    def stop(self):
        if self._controller:
            self._controller.stop()
            self._controller = None

    def mail_for(self, address):
        return [message for recipients, message in self._received if address in recipients]

    async def handle_RCPT(self, server, session, envelope, address, options):
        if self.refusal:
            return self.refusal
        if address.startswith("nobody"):
            return "550 No such mailbox"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self._received.append(
            (envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default))
        )
        return "250 OK"


def body(message, kind):
    return message.get_body((kind,)).get_content()


@cache  # the long runs ask this of every mail at each look
def told_of(message):
    """The lines that name an alert's own findings. Its other lines, such as what changed just before, name others."""
    text = re.sub(r"^What changed just before:\r?\n(  .*\n)*", "", body(message, "plain"), flags=re.MULTILINE)
    title, *rest = text.splitlines()
    return "\n".join([title, *(line for line in rest if line.lstrip().startswith("- "))])
