# ruff: noqa: UP006, UP035
"""The stack's variables, which the `variables` step leaves in a file each, and the masking of secrets in output."""

import os
import re
from pathlib import Path
from typing import Dict, Iterable, List, Set

MASK = b"[secret]"
# A shorter value would mask ordinary output. One line of a longer secret must be longer still.
SHORTEST, SHORTEST_PART = 3, 8


def stack_variables(prefix: Path) -> Dict[bytes, bytes]:
    """Returns gpurig:env and gpurig:secrets. `prefix` is /opt/gpurig, or a stack's folder on an existing host."""
    return {os.fsencode(file.name): file.read_bytes() for file in (prefix / "secrets/variables").glob("*")}


def stack_secrets(prefix: Path) -> List[bytes]:
    """Returns every secret on the machine that this user can read, the mirrors' addresses included."""
    return [file.read_bytes() for file in (prefix / "secrets/masked").glob("*") if os.access(str(file), os.R_OK)]


class Masker:
    """Masks secrets in one stream, also where a read ends in the middle of one."""

    def __init__(self, secrets: Iterable[bytes]) -> None:
        texts: Set[bytes] = set()
        for secret in map(bytes.strip, secrets):
            parts = secret.splitlines() + re.findall(rb"://[^/@:]*:([^/@]+)@", secret)
            texts.update(part.strip() for part in parts if len(part.strip()) >= SHORTEST_PART)
            if len(secret) >= SHORTEST:
                texts.add(secret)
        self.texts = sorted(texts, key=len, reverse=True)
        self.pattern = re.compile(b"|".join(map(re.escape, self.texts)) or b"(?!)")
        self.held = b""

    def add(self, data: bytes) -> bytes:
        """Returns what may be shown now. An end that could start a secret is held back."""
        data = self.held + data
        cut = min((self._unfinished(text, data) for text in self.texts), default=len(data))
        # A whole secret may end with the start of another.
        cut = next((one.start() for one in self.pattern.finditer(data) if one.start() < cut < one.end()), cut)
        self.held = data[cut:]
        return self.pattern.sub(MASK, data[:cut])

    def rest(self) -> bytes:
        """Returns what was held back, once the stream has ended."""
        held, self.held = self.held, b""
        return self.pattern.sub(MASK, held)

    @staticmethod
    def _unfinished(text: bytes, data: bytes) -> int:
        """Returns the first place from which the rest of the data is a start of the text, or else its length."""
        place = data.find(text[:1], max(0, len(data) - len(text) + 1))
        while place >= 0 and not text.startswith(data[place:]):
            place = data.find(text[:1], place + 1)
        return len(data) if place < 0 else place
