"""Looks for a stack's private key where it must not be."""

import base64
import json

from cryptography.hazmat.primitives import serialization

from gpurig.state import State


def private_key_of(project):
    state = State(json.loads(project.pulumi("stack", "export", "--show-secrets"))["deployment"])
    return state.machine["access"]["private_key"]


def holds_key(text, private_key):
    seed = serialization.load_ssh_private_key(private_key.encode(), password=None).private_bytes_raw()
    # Line by line, so that neither JSON's escapes nor a diff's indentation hides it.
    forms = [*private_key.splitlines()[1:-2], "PRIVATE KEY", seed.hex(), base64.b64encode(seed).decode()[:40]]
    return any(form in text for form in forms)
