"""The cluster's certificate authority."""

import base64
import datetime
import ipaddress
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from tests.lab.paths import write
from tests.lab.shape import HUB_IP

API_PORT = 6443
ADMINISTRATORS = "system:masters"


@dataclass(frozen=True)
class Identity:
    certificate: str
    key: str

    def save(self, path: Path) -> Path:
        """Write one file that serves as both the certificate and the key."""
        return write(path, self.certificate + self.key, 0o600)


class Authority:
    def __init__(self) -> None:
        self._key = new_key()
        self._name = _name("lab-ca")
        self.certificate = self._sign(
            self._name,
            self._key,
            x509.BasicConstraints(ca=True, path_length=None),
            x509.KeyUsage(
                True, False, False, False, False, True, True, False, False
            ),  # signs certificates and lists
        )

    def issue(self, user: str, group: str | None = None, addresses: Sequence[str] = ()) -> Identity:
        key = new_key()
        extensions: list[x509.ExtensionType] = [
            x509.ExtendedKeyUsage(
                [ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH]
            ),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ]
        if addresses:
            extensions.append(x509.SubjectAlternativeName(map(_alternative_name, addresses)))
        return Identity(self._sign(_name(user, group), key, *extensions), key_text(key))

    def write_kubeconfig(self, path: Path, user: str, group: str = ADMINISTRATORS) -> Path:
        identity = self.issue(user, group)
        cluster = {
            "server": f"https://{HUB_IP}:{API_PORT}",
            "certificate-authority-data": _base64(self.certificate),
        }
        login = {
            "client-certificate-data": _base64(identity.certificate),
            "client-key-data": _base64(identity.key),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": login}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "current-context": "lab",
        }
        return write(path, json.dumps(config, indent=2), 0o600)

    def _sign(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> str:
        now = datetime.datetime.now(datetime.UTC)
        builder = x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - datetime.timedelta(days=1),
            not_valid_after=now + datetime.timedelta(days=365),
        )
        for extension in (*extensions, x509.SubjectKeyIdentifier.from_public_key(key.public_key())):
            builder = builder.add_extension(
                extension, critical=isinstance(extension, x509.BasicConstraints)
            )
        return (
            builder.sign(self._key, hashes.SHA256())
            .public_bytes(serialization.Encoding.PEM)
            .decode()
        )


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_text(key: ec.EllipticCurvePrivateKey) -> str:
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    ).decode()


def _name(user: str, group: str | None = None) -> x509.Name:
    groups = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group)] if group else []
    return x509.Name([*groups, x509.NameAttribute(NameOID.COMMON_NAME, user)])


def _alternative_name(address: str) -> x509.GeneralName:
    return (
        x509.IPAddress(ipaddress.ip_address(address))
        if address[0].isdigit()
        else x509.DNSName(address)
    )


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
