"""Signatures, with the keys that people already have: Ed25519, ECDSA or RSA, in OpenSSH or PEM form.

They are the plain signatures that `openssl` makes and checks.
"""

import hashlib
from base64 import b64decode, b64encode
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from agency_agents.errors import SetupError, UsageError

_MAX_KEY_BYTES = 2**20


class PublicKey:
    def __init__(self, key: Any) -> None:
        """Raises ValueError for a kind of key that it cannot use."""
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa

        self._key = key
        self.scheme: tuple[Any, ...] = ()
        if isinstance(key, rsa.RSAPublicKey):
            self.scheme = (padding.PKCS1v15(), hashes.SHA256())
        elif isinstance(key, ec.EllipticCurvePublicKey):
            self.scheme = (ec.ECDSA(hashes.SHA256()),)
        elif not isinstance(key, ed25519.Ed25519PublicKey):
            raise ValueError("it is not an Ed25519, ECDSA or RSA key")
        line = key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
        self.fingerprint = "SHA256:" + b64encode(hashlib.sha256(b64decode(line.split()[1])).digest()).decode()[:-1]
        """As `ssh-keygen -l` prints it."""

    @classmethod
    def load(cls, path: Path) -> "PublicKey":
        data = _read(path)
        from cryptography import x509
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives import serialization

        try:
            if b"BEGIN CERTIFICATE" in data:
                return cls(x509.load_pem_x509_certificate(data).public_key())
            load = serialization.load_pem_public_key if b"-----BEGIN" in data else serialization.load_ssh_public_key
            return cls(load(data.strip()))
        except (ValueError, UnsupportedAlgorithm):
            cause = f"{path} is not an Ed25519, ECDSA or RSA public key"
            raise UsageError("bad-key", cause, "give the signer's .pub file, PEM public key or certificate") from None

    def signed(self, data: bytes, signature: bytes) -> bool:
        from cryptography.exceptions import InvalidSignature

        try:
            self._key.verify(signature, data, *self.scheme)
        except InvalidSignature:
            return False
        return True


class Signer:
    def __init__(self, path: Path, passphrase: Callable[[], str]) -> None:
        """`passphrase` is called only if the key has one."""
        data = _read(path)
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives import serialization

        is_ssh = b"BEGIN OPENSSH" in data
        load: Any = serialization.load_ssh_private_key if is_ssh else serialization.load_pem_private_key
        try:
            try:
                self._key = load(data, None)
            except TypeError:
                self._key = load(data, passphrase().encode())
            self._public = PublicKey(self._key.public_key())
        except (ValueError, TypeError, UnsupportedAlgorithm):
            cause = f"{path} is not an Ed25519, ECDSA or RSA private key, or the passphrase is wrong"
            raise UsageError("bad-key", cause, "give an OpenSSH or PEM key, such as ~/.ssh/id_ed25519") from None
        self.fingerprint = self._public.fingerprint

    def sign(self, data: bytes) -> bytes:
        return bytes(self._key.sign(data, *self._public.scheme))


def _read(path: Path) -> bytes:
    if not find_spec("cryptography"):
        raise SetupError.missing_extra("signing", "a signature")
    try:
        with path.expanduser().open("rb") as file:
            return file.read(_MAX_KEY_BYTES)
    except OSError as error:
        raise UsageError("bad-key", f"cannot read the key {path}: {error.strerror}", "check the path") from None
