"""Ed25519 keys in OpenSSH's formats. The command provider cannot use RSA host keys with current servers."""

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey


def new_private_key() -> str:
    formats = (serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH)
    return Ed25519PrivateKey.generate().private_bytes(*formats, serialization.NoEncryption()).decode()


def public_key_of(private_key: str) -> str:
    key = serialization.load_ssh_private_key(private_key.encode(), password=None)
    return key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()
