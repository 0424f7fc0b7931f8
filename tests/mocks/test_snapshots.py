"""What every shipped stack declares. A change here replaces a resource or reruns a step on users' machines.

When a change is meant, run `GPURIG_UPDATE_SNAPSHOTS=1 pytest tests/mocks/test_snapshots.py` and review the diff.
"""

import hashlib
import json
import os
import secrets
import sys
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from support import mac
from support.shipped import SERVER, STACKS, declare_stack

from gpurig.testing import Account

FOLDER = Path(__file__).parent / "snapshots"
OPTIONS = ("protect", "retainOnDelete", "deleteBeforeReplace", "ignoreChanges", "replaceOnChanges", "importId")
OPTIONS += ("additionalSecretOutputs", "aliases", "customTimeouts")


def stable(value):
    """Without what differs between runs and machines, and with a hash in place of each long text."""
    if isinstance(value, dict):
        return {key: stable(item) for key, item in sorted(value.items())}
    if isinstance(value, list):
        return [stable(item) for item in value]
    if not isinstance(value, str):
        return value
    text = value.replace(sys.executable, "<python>")
    return text if len(text) <= 200 else f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def snapshot_of(stack):
    host = Account(host=mac.FOUND.get(stack, SERVER)._asdict())
    declared = declare_stack(None, stack=stack, account=host)
    resources = {}
    for resource in sorted([*declared.resources.values(), *declared.components], key=lambda one: one.urn):
        fields = resource.request
        options = {key: fields[key] for key in OPTIONS if fields.get(key)}
        # The SDK keeps these in sets.
        options |= {key: sorted(value) for key, value in options.items() if key != "aliases" and type(value) is list}
        options["dependencies"] = " ".join(sorted(one.rpartition(stack)[2] for one in fields.get("dependencies", ())))
        # The stack's own outputs replace nothing.
        outputs = fields.get("outputs", {}) if "parent" in fields else {}
        resources[resource.urn] = {"inputs": fields.get("object", {}), "outputs": outputs} | options
    return stable(resources)


@pytest.mark.parametrize("stack", STACKS)
def test_it_declares_the_same_urns_inputs_and_triggers(stack, monkeypatch):
    monkeypatch.setattr(Ed25519PrivateKey, "generate", lambda: Ed25519PrivateKey.from_private_bytes(bytes(32)))
    monkeypatch.setattr(ec, "generate_private_key", lambda curve: ec.derive_private_key(1, curve))
    # OpenSSH's format puts random bytes into each private key.
    monkeypatch.setattr(os, "urandom", bytes)
    monkeypatch.setattr(secrets, "token_hex", lambda size=32: "00" * size)
    found, path = snapshot_of(stack), FOLDER / f"{stack}.json"
    if os.environ.get("GPURIG_UPDATE_SNAPSHOTS"):
        lines = (f"{json.dumps(urn)}: {json.dumps(resource)}" for urn, resource in found.items())
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    assert found == json.loads(path.read_text())
