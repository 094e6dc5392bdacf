"""Where a Consul agent is, and what to show it."""

import base64
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from trimtab_agent.shared.addresses import plain_url
from trimtab_agent.shared.credentials import bare_secret
from trimtab_agent.shared.text import quoted

USUAL_ADDRESS = "127.0.0.1:8500"
UNIX = "unix://"
_FLAGS = dict.fromkeys(("1", "t", "true"), True) | dict.fromkeys(("0", "f", "false"), False)


class BadSetting(ValueError):
    """Its message never repeats a value that could be a secret."""


@dataclass(frozen=True)
class Endpoint:
    url: str
    token: str = field(default="", repr=False)
    tls: ssl.SSLContext | None = None
    server_name: str = ""
    basic_auth: str = field(default="", repr=False)  # user:password

    @property
    def headers(self) -> dict[str, str]:
        headers = {"X-Consul-Token": self.token} if self.token else {}
        if self.basic_auth:
            credentials = base64.b64encode(self.basic_auth.encode(errors="surrogateescape"))
            headers["Authorization"] = f"Basic {credentials.decode()}"
        return headers


def checked_url(text: str) -> str:
    if url := plain_url(text):
        return url
    raise BadSetting("An address is like http://consul.example.org:8500, with no user, password or query.")


def checked_token(text: str) -> str:
    if not re.fullmatch("[!-~]{0,1024}", token := bare_secret(text)):
        raise BadSetting("A token is one word of up to 1024 ASCII characters. A file must hold only that, as UTF-8.")
    return token


def from_environment(address: str | None, environment: Mapping[str, str]) -> Endpoint:
    """As Consul's own command reads its variables. `address` stands in for CONSUL_HTTP_ADDR."""
    url = (environment.get("CONSUL_HTTP_ADDR") or USUAL_ADDRESS) if address is None else address
    if not url.startswith(UNIX):
        if _flag(environment, "CONSUL_HTTP_SSL", default=False):
            url = "https://" + url.removeprefix("http://").removeprefix("https://")
        url = checked_url(url if "://" in url else f"http://{url}")
    auth = environment.get("CONSUL_HTTP_AUTH", "")
    return Endpoint(
        url,
        token=_token(environment),
        tls=_tls(environment) if url.startswith("https") else None,
        server_name=environment.get("CONSUL_TLS_SERVER_NAME", ""),
        basic_auth=auth if ":" in auth or not auth else f"{auth}:",
    )


def _flag(environment: Mapping[str, str], name: str, *, default: bool) -> bool:
    value = environment.get(name, "").lower()
    if value and value not in _FLAGS:
        raise BadSetting(f"{name} must be true or false.")
    return _FLAGS.get(value, default)


def _token(environment: Mapping[str, str]) -> str:
    token = ""
    if path := environment.get("CONSUL_HTTP_TOKEN_FILE"):
        try:
            with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
                token = file.read(4096).strip()
        except OSError as error:
            raise BadSetting(f"CONSUL_HTTP_TOKEN_FILE cannot be read: {error.strerror}.") from None
    return checked_token(token or environment.get("CONSUL_HTTP_TOKEN", ""))


def _tls(environment: Mapping[str, str]) -> ssl.SSLContext:
    ca_file, ca_folder = environment.get("CONSUL_CACERT"), environment.get("CONSUL_CAPATH")
    certificate, key = environment.get("CONSUL_CLIENT_CERT"), environment.get("CONSUL_CLIENT_KEY")
    if bool(certificate) != bool(key):
        raise BadSetting("CONSUL_CLIENT_CERT and CONSUL_CLIENT_KEY must be set together.")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    reading = f"CONSUL_CACERT {quoted(ca_file)}" if ca_file else f"CONSUL_CAPATH {quoted(ca_folder or '')}"
    try:
        if ca_file:
            context.load_verify_locations(ca_file)
        elif ca_folder:  # Consul reads every file there, where OpenSSL would want them named by hash
            for path in filter(Path.is_file, Path(ca_folder).iterdir()):
                context.load_verify_locations(path)
        else:
            context.load_default_certs()
        if certificate:
            reading = "CONSUL_CLIENT_CERT with CONSUL_CLIENT_KEY"
            context.load_cert_chain(certificate, key, password="")  # or OpenSSL would ask at the terminal
    except OSError as error:
        why = "it is not usable PEM" if isinstance(error, ssl.SSLError) else error.strerror
        raise BadSetting(f"{reading} cannot be read: {why}.") from None
    if not _flag(environment, "CONSUL_HTTP_SSL_VERIFY", default=True):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
