"""TLS contexts, from the operator's certificate or a self-signed one."""

import hashlib
import ipaddress
import logging
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from tornado.netutil import is_valid_ip

from idealobs.dashboard.server.address import ServerAddress
from idealobs.studies.errors import InputError
from idealobs.studies.store.data_directory import DataDirectory

logger = logging.getLogger(__name__)

_LIFETIME = timedelta(days=825)  # The longest that Safari accepts.
_RENEWAL_MARGIN = timedelta(days=90)


def select_certificate(
    address: ServerAddress,
    home: DataDirectory,
    certificate: Path | None,
    key: Path | None,
    *,
    plain_http: bool,
) -> ssl.SSLContext | None:
    """Return the TLS context. Without `certificate`, None on loopback or with `plain_http`."""
    if key and not certificate:
        raise InputError("--key needs its --certificate.")
    if certificate and plain_http:
        raise InputError("Give either --certificate or --plain-http, not both.")
    if certificate:
        return _create_ssl_context(certificate, key)
    if address.loopback or plain_http:
        return None
    certificate, key = ensure_self_signed_certificate(address.host, home.ensure_subdirectory("server"))
    fingerprint = hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate.read_text())).digest().hex(":")
    logger.warning(
        "No --certificate, so browsers will ask about a self-signed one: %s, SHA-256 %s.",
        certificate,
        fingerprint.upper(),
    )
    return _create_ssl_context(certificate, key)


def ensure_self_signed_certificate(host: str, directory: Path) -> tuple[Path, Path]:
    """Return the certificate and key paths for `host`, creating them if missing or near expiry."""
    certificate_file, key_file = directory / f"{host}.crt", directory / f"{host}.key"
    if not certificate_file.exists() or _needs_renewal(certificate_file):
        key, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
        key_file.touch(mode=0o600)
        key_file.write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        certificate_file.write_bytes(_create_certificate(host, key).public_bytes(pem))
    return certificate_file, key_file


def _needs_renewal(certificate: Path) -> bool:
    expiry = x509.load_pem_x509_certificate(certificate.read_bytes()).not_valid_after_utc
    return expiry < datetime.now(UTC) + _RENEWAL_MARGIN


def _create_certificate(host: str, key: ec.EllipticCurvePrivateKey) -> x509.Certificate:
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "idealobs")])
    names = [
        x509.IPAddress(ipaddress.ip_address(name)) if is_valid_ip(name) else x509.DNSName(name)
        for name in {host, "localhost", "127.0.0.1"}
    ]
    start = datetime.now(UTC) - timedelta(days=1)  # Allows for client clock skew.
    return (
        x509.CertificateBuilder(
            subject, subject, key.public_key(), x509.random_serial_number(), start, start + _LIFETIME
        )
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )


def _create_ssl_context(certificate: Path, key: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key)
    except OSError as error:
        raise InputError(
            f"{certificate}: cannot use this certificate ({error.strerror}); "
            "give a PEM file, and its own private key with --key."
        ) from None
    return context
