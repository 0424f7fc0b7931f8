"""An authority for one run, so that the cache can answer for any host. Only the benchmark's guests trust it."""

import datetime
import ssl
import tempfile

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

_OWN_NAME = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "gpurig benchmark")])


class Authority:
    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._contexts: dict[str, ssl.SSLContext] = {}
        self.certificate = self._sign(_OWN_NAME, self._key, x509.BasicConstraints(ca=True, path_length=0))

    def context_for(self, host: str) -> ssl.SSLContext:
        if host not in self._contexts:
            key, context = ec.generate_private_key(ec.SECP256R1()), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            with tempfile.NamedTemporaryFile() as file:
                file.write(self._sign(x509.Name([]), key, x509.SubjectAlternativeName([x509.DNSName(host)])))
                file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
                file.flush()
                context.load_cert_chain(file.name)
            self._contexts[host] = context
        return self._contexts[host]

    def _sign(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType) -> bytes:
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        draft = x509.CertificateBuilder(
            _OWN_NAME, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        return draft.add_extension(extension, critical=True).sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)
