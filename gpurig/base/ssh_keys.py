"""Keys in OpenSSH's formats. The command provider cannot use RSA host keys with current servers."""

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

_OPENSSH = (serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption())


def new_private_key() -> str:
    return Ed25519PrivateKey.generate().private_bytes(*_OPENSSH).decode()


def normal_private_key(text: str) -> str:
    """Returns a key in OpenSSH's format, or in any PEM format, in the former. Raises ValueError if it is unusable."""
    is_openssh = "BEGIN OPENSSH" in text
    load = serialization.load_ssh_private_key if is_openssh else serialization.load_pem_private_key
    try:
        return load(text.encode(), password=None).private_bytes(*_OPENSSH).decode()
    # A key with a passphrase raises TypeError.
    except (TypeError, UnsupportedAlgorithm) as error:
        raise ValueError(str(error)) from None


def public_key_of(private_key: str) -> str:
    key = serialization.load_ssh_private_key(private_key.encode(), password=None)
    return key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()
