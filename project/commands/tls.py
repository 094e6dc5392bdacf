"""The server's certificate: the user's own, or one from a CA that Trimtab makes for itself."""

import ipaddress
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from project.data_folder import write_private
from trimtab_agent.shared.credentials import OWN_CA_NAME
from trimtab_agent.terminal.errors import CommandFailed

CA_LIFE = timedelta(days=30 * 365)
SERVER_LIFE = timedelta(days=820)  # some browsers refuse longer; each start issues a new one, and so does its end
_NO_PAIR = "they are not a matching, unencrypted PEM pair"


@dataclass(frozen=True)
class Certificate:
    chain: Path
    key: Path
    ca: Path | None  # what join secrets pin; None leaves it to the agents' system trust
    is_own: bool = False

    def read(self) -> str:
        """The chain and its key as one PEM text, in the form that granian reads. Raises CommandFailed."""
        chain = read_certificates(self.chain, "TRIMTAB_TLS_CERT")
        try:
            key = serialization.load_pem_private_key(self.key.read_bytes(), password=None)
            problem = _problem_with(chain[0], key)
        except OSError as error:
            problem = str(error.strerror)
        except (TypeError, ValueError, UnsupportedAlgorithm):
            problem = _NO_PAIR
        if problem:
            raise CommandFailed(f"Cannot use TRIMTAB_TLS_CERT {self.chain} with TRIMTAB_TLS_KEY {self.key}: {problem}.")
        return _pem(chain, key)


def _problem_with(certificate: x509.Certificate, key: PrivateKeyTypes) -> str:
    """granian's TLS takes less than OpenSSL does, and would only say so by crashing."""
    if certificate.public_key() != key.public_key():
        return _NO_PAIR
    if certificate.version != x509.Version.v3:
        return "the certificate must be of X.509 version 3, with its names in subjectAltName"
    is_usual = (
        isinstance(key, ed25519.Ed25519PrivateKey)
        or (isinstance(key, rsa.RSAPrivateKey) and key.key_size in (2048, 3072, 4096))
        or (isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP256R1 | ec.SECP384R1))
    )
    return "" if is_usual else "the key must be RSA of 2048, 3072 or 4096 bits, ECDSA on P-256 or P-384, or Ed25519"


def users_own(chain: Path, key: Path) -> Certificate:
    last = x509.load_pem_x509_certificates(Certificate(chain, key, ca=None).read().encode())[-1]
    return Certificate(chain, key, ca=chain if last.issuer == last.subject else None)


def read_certificates(path: Path, setting: str) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(path.read_bytes())
    except (OSError, ValueError):
        raise CommandFailed(f"{setting} {path} is not a readable file of PEM certificates.") from None


def issue(folder: Path, names: Iterable[str]) -> Certificate:
    """The CA is made once and kept, since agents pin it. Each key shares a file with its certificate."""
    ca_with_key, ca_path, server_path = folder / "ca.key", folder / "ca.pem", folder / "server.key"
    if not ca_with_key.exists():
        write_private(ca_with_key, _new_ca(), replace=False)
    ca = x509.load_pem_x509_certificate(ca_with_key.read_bytes())
    ca_key = serialization.load_pem_private_key(ca_with_key.read_bytes(), password=None)
    assert isinstance(ca_key, ec.EllipticCurvePrivateKey)
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        _builder("Trimtab server", key, SERVER_LIFE)
        .issuer_name(ca.subject)
        .add_extension(x509.SubjectAlternativeName([_name(name) for name in sorted(set(names))]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), critical=False)
        .sign(ca_key, hashes.SHA256())
    )
    write_private(ca_path, ca.public_bytes(serialization.Encoding.PEM).decode())
    write_private(server_path, _pem([certificate], key))
    return Certificate(server_path, server_path, ca_path, is_own=True)


def _new_ca() -> str:
    key = ec.generate_private_key(ec.SECP256R1())
    signs_certificates_only = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    certificate = (
        _builder(OWN_CA_NAME, key, CA_LIFE)
        .issuer_name(_subject(OWN_CA_NAME))
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates_only, critical=True)
        .sign(key, hashes.SHA256())
    )
    return _pem([certificate], key)


def _builder(common_name: str, key: ec.EllipticCurvePrivateKey, life: timedelta) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(_subject(common_name))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=2))  # for hosts whose clocks are behind
        .not_valid_after(now + life)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _subject(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name.encode("idna").decode())


def _pem(chain: Sequence[x509.Certificate], key: PrivateKeyTypes) -> str:
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (b"".join(each.public_bytes(pem) for each in chain) + private).decode()
