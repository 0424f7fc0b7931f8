"""What the command provider answers: every step succeeds, and nothing runs."""

import json
from typing import Any

import pulumi

# What `sshFrom: auto` stands for.
DEPLOYER = "198.51.100.4/32"
HOST_KEY = "ssh-ed25519 AAAAhost"
# A function's answer, or an empty answer with the failures.
Answer = Any


def failure(message: str) -> Answer:
    return {}, [("", message)]


class CommandMocks(pulumi.runtime.Mocks):
    """Any other provider's resource gets its inputs as its outputs, and its functions answer with nothing."""

    def new_resource(self, args: pulumi.runtime.MockResourceArgs) -> tuple[str | None, dict[str, Any]]:
        runs = args.typ.startswith("command:") and "create" in args.inputs
        return args.resource_id or f"{args.name}-id", args.inputs | ({"stdout": _printed(args.name)} if runs else {})

    def call(self, args: pulumi.runtime.MockCallArgs) -> Answer:
        return {}


def _printed(name: str) -> str:
    guest = {"id": name, "address": "127.0.0.1", "port": 2222, "hostKey": HOST_KEY}
    texts = {"-deployer-address": DEPLOYER, "-host-key": HOST_KEY, "-guest": json.dumps(guest)}
    return next((text for ending, text in texts.items() if name.endswith(ending)), 'result: {"status": "verified"}')
