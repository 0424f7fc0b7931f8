"""The `mirrors` section."""

from typing import Annotated

from pydantic import Field, field_validator

from gpurig.spec.base import Section
from gpurig.spec.containers import Fingerprint
from gpurig.spec.values import Invalid, OneOrMany, Sha256, Url


class Mirrors(Section):
    pypi: Url | None = None
    pytorch: Url | None = None
    conda: Url | None = None
    hex: Url | None = None
    github: Url | None = Field(None, description="Replaces github.com for XLA, Hex's native libraries and Elixir")
    nvidia: Url | None = None
    nvidia_keyring_sha256: Sha256 | None = None
    docker: Url | None = None
    docker_key: Fingerprint | None = Field(None, description="The fingerprint of the mirror's own signing key")
    container_toolkit: Url | None = None
    container_toolkit_key: Fingerprint | None = None
    ca_certificates: Annotated[tuple[str, ...], OneOrMany] = ()

    @field_validator("ca_certificates")
    @classmethod
    def _are_certificates(cls, certificates: tuple[str, ...]) -> tuple[str, ...]:
        if any("-----BEGIN CERTIFICATE-----" not in text or "PRIVATE KEY" in text for text in certificates):
            raise Invalid("This is not a certificate.", "Paste the PEM text, from -----BEGIN CERTIFICATE----- on.")
        return certificates
