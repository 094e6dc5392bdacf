"""How secrets are written, sent and stored.

An agent never keeps or sends a token's secret, only its proof. The server keeps only the digest of that proof,
so neither an agent's data folder nor the database yields something that the public APIs accept.
"""

import hashlib
import re
from collections.abc import Mapping

from trimtab_agent.shared.text import ODD_SPACES

ANONYMOUS_SECRET = "anonymous"
JOIN_PREFIX = "ttj_"
OWN_CA_NAME = "Trimtab CA"


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def bare_secret(typed: str) -> str:
    """Without what a file, a paste or Docker's --env-file leaves around it, which no message could show."""
    secret = re.sub(f"[{ODD_SPACES}]", " ", typed).strip()
    return secret[1:-1] if secret[:1] + secret[1:][-1:] in ('""', "''", "\u201c\u201d") else secret


def proof_of(secret: str) -> str:
    return sha256(secret or ANONYMOUS_SECRET)


def digest_of(secret: str) -> str:
    return sha256(proof_of(secret))


ANONYMOUS_PROOF = proof_of("")


def bearer(headers: Mapping[str, str]) -> str:
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def consul_secret(query: Mapping[str, str], headers: Mapping[str, str]) -> str:
    """The token of a Consul-style request, in Consul's order of precedence."""
    return query.get("token") or headers.get("x-consul-token") or bearer(headers)


def ca_fingerprint(der: bytes) -> str:
    return hashlib.sha256(der).hexdigest()


def join_secret(key: str, fingerprint: str) -> str:
    return f"{key}.{fingerprint}" if fingerprint else key


def split_join_secret(secret: str) -> tuple[str, str]:
    """The key, and the fingerprint of the server's CA if the secret carries one."""
    key, _, fingerprint = bare_secret(secret).partition(".")
    return key, fingerprint
