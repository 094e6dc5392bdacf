"""Decides which server the agent believes."""

import ssl
from urllib.parse import urlsplit

from trimtab_agent.runtime.errors import CannotRun, Unreachable
from trimtab_agent.shared.addresses import is_loopback
from trimtab_agent.shared.credentials import OWN_CA_NAME, ca_fingerprint


def checked_server_url(url: str, *, pinned: bool, allow_plain_http: bool, obeyed_by: str = "") -> str:
    """`obeyed_by` names the option or command, if any, that lets the server change this host."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.port != 0 and not (parts.username or parts.query)
    except ValueError:
        usable = False
    if not usable or not parts.hostname:
        raise CannotRun("--server must be a URL such as https://trimtab.example.org:8000.")
    if parts.scheme == "http" and not allow_plain_http and not is_loopback(parts.hostname):
        cure = "The server speaks TLS: use https://" if pinned else "Use https://, or pass --allow-plain-http"
        raise CannotRun(f"{url} is beyond loopback and not encrypted. {cure}.")
    if parts.scheme == "http" and not allow_plain_http and obeyed_by:
        # Any local user could take the port while the server is away, and give orders.
        cure = "Use https://, or run the agent with --allow-plain-http"
        raise CannotRun(f"{url} is not encrypted, and {obeyed_by} obeys it. {cure}.")
    return url.rstrip("/")


def fingerprint_of(pem: str) -> str:
    try:
        return ca_fingerprint(ssl.PEM_cert_to_DER_cert(pem))
    except ValueError:
        return ""


def checked_ca(pem: str, fingerprint: str) -> str:
    """Only the certificate that was hashed is kept, so nothing can ride along after it."""
    if fingerprint_of(pem) != fingerprint:
        raise Unreachable("the server's CA is not the one that the join secret names; check --server and the secret")
    return ssl.DER_cert_to_PEM_cert(ssl.PEM_cert_to_DER_cert(pem))


def tls_context(ca: str) -> ssl.SSLContext:
    """Trusts the pinned CA alone or, with none, the system's."""
    if not ca:
        return ssl.create_default_context()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=ca)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    # Trimtab's own CA signs nothing but the server, so any name or address that reaches it will do.
    subjects = [certificate["subject"] for certificate in context.get_ca_certs()]
    context.check_hostname = subjects != [((("commonName", OWN_CA_NAME),),)]
    return context
