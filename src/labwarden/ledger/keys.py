"""Ed25519 keys. Signing needs the private key; verifying needs only the public one."""

from __future__ import annotations

import base64
import hashlib
import os
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from labwarden.errors import BadInput, StoreError
from labwarden.values.text import read_text

_PEM = re.compile(r"-----BEGIN (REVOKED )?PUBLIC KEY-----(.*?)-----END (?:REVOKED )?PUBLIC KEY-----", re.DOTALL)


class PublicKey:
    def __init__(self, key: Ed25519PublicKey) -> None:
        self.key = key
        self.text = base64.b64encode(key.public_bytes_raw()).decode()
        self.key_id = hashlib.sha256(key.public_bytes_raw()).hexdigest()[:16]

    @classmethod
    def from_text(cls, text: str) -> PublicKey:
        return cls(Ed25519PublicKey.from_public_bytes(base64.b64decode(text)))

    @classmethod
    def from_file(cls, path: str | Path) -> PublicKey:
        return cls.all_in_file(path)[0]

    @classmethod
    def all_in_file(cls, path: str | Path) -> list[PublicKey]:
        """Those that may still sign."""
        if not (valid := KeyFile.read(path).valid):
            raise BadInput(f"Every key in {path} is revoked. Give the lab's present public.pem.")
        return list(valid.values())

    def pem(self) -> bytes:
        return self.key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)

    def signed(self, body: str, signature: str) -> bool:
        try:
            self.key.verify(base64.b64decode(signature, validate=True), body.encode(errors="surrogateescape"))
        except (InvalidSignature, ValueError):
            return False
        return True


@dataclass
class KeyFile:
    """A lab's public.pem, its first key first. A revoked key has a label that other programs do not take for a key."""

    keys: dict[str, PublicKey] = field(default_factory=dict)
    revoked: set[str] = field(default_factory=set)

    @classmethod
    def read(cls, path: str | Path) -> KeyFile:
        found = cls()
        try:
            for is_revoked, text in _PEM.findall(read_text(path)):
                if isinstance(key := serialization.load_der_public_key(base64.b64decode(text)), Ed25519PublicKey):
                    public = PublicKey(key)
                    found.keys[public.key_id] = public
                    found.revoked |= {public.key_id} if is_revoked else set()
        except (ValueError, UnsupportedAlgorithm):
            found = cls()
        if not found.keys:
            raise BadInput(f"{path} is not an Ed25519 public key. Give the lab's public.pem.")
        return found

    @property
    def first(self) -> str:
        return next(iter(self.keys))

    @property
    def valid(self) -> dict[str, PublicKey]:
        return {name: key for name, key in self.keys.items() if name not in self.revoked}

    def pem(self) -> bytes:
        return b"".join(
            key.pem().replace(b" PUBLIC KEY-", b" REVOKED PUBLIC KEY-") if name in self.revoked else key.pem()
            for name, key in self.keys.items()
        )


class Signer:
    def __init__(self, key: Ed25519PrivateKey) -> None:
        self.private = key
        self.public = PublicKey(key.public_key())
        self.key_id = self.public.key_id

    def sign(self, body: str) -> str:
        return base64.b64encode(self.private.sign(body.encode())).decode()

    @classmethod
    def load(cls, path: Path) -> Signer:
        try:
            if path.stat().st_mode & 0o077:
                raise StoreError(f"Other accounts can use the signing key {path}. Run `chmod 600` on it.")
            key = serialization.load_pem_private_key(path.read_bytes(), None)
        except OSError as error:
            raise StoreError(
                f"Cannot read the signing key {path}: {error.strerror}. "
                "Restore it from a backup, or use the account that made this lab."
            ) from None
        except (ValueError, TypeError):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise StoreError(f"The signing key {path} is damaged. Restore it from a backup.")
        return cls(key)

    @classmethod
    def create(cls, path: Path) -> Signer:
        return cls.generate().save(path)

    @classmethod
    def generate(cls) -> Signer:
        return cls(Ed25519PrivateKey.generate())

    def save(self, path: Path) -> Signer:
        encoding, layout = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        write_durably(path, self.private.private_bytes(encoding, layout, serialization.NoEncryption()))
        return self


def write_durably(path: Path, content: bytes, mode: int = 0o600) -> None:
    """The file is whole or absent after a crash, and never readable by others while it is written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".part-")
    try:
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(content)
            stream.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        os.replace(temporary, path)
    except OSError:
        Path(temporary).unlink(missing_ok=True)
        raise
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
