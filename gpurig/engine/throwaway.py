"""Runs one of the components' small programs, with a stack's provider settings but a separate state."""

import json
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from pulumi import automation

from gpurig.clouds import providers, vm_cloud
from gpurig.clouds.provider import provider_config
from gpurig.engine.workspace import workspace_in
from gpurig.state.local_state import offline_environment, private_backend_environment
from gpurig.state.target import Kind, Target


@contextmanager
def throwaway_stack(
    target: Target, cloud: str, program: str, config: dict[str, Any], stack_config: automation.ConfigMap
) -> Iterator[automation.Stack]:
    with tempfile.TemporaryDirectory(prefix="gpurig-") as name:
        yield side_stack(Path(name), secrets.token_hex(), target, cloud, program, config, stack_config)


def side_stack(
    folder: Path,
    passphrase: str,
    target: Target,
    cloud: str,
    program: str,
    config: dict[str, Any],
    stack_config: automation.ConfigMap,
) -> automation.Stack:
    """Opens a stack whose state is in `folder`, and lasts as long as the folder does."""
    programs = resolve_name(vm_cloud(cloud).components.rpartition(".")[0] + ".programs", "gpurig.components")
    (folder / "__main__.py").write_text(f"from {programs}.{program} import main\n\nmain()\n", encoding="utf-8")
    environment = private_backend_environment(folder, passphrase) | (
        offline_environment(folder) if target.kind == Kind.REHEARSAL else {}
    )
    workspace = workspace_in(folder, target, folder, {"config": config}, environment)
    stack = automation.Stack.create_or_select(target.name, workspace)
    if settings := provider_config(stack_config, cloud):
        stack.set_all_config(settings)
    return stack


def unencrypted_provider_config(target: Target) -> automation.ConfigMap:
    """Returns the provider settings as Pulumi would pass them. Lists matter: a role to assume selects the account."""
    texts = {
        key: value if isinstance(value, str) else json.dumps(value, default=str)
        for key, value in target.document()["config"].items()
        if key.partition(":")[0] in providers() and value is not None
    }
    return {key: automation.ConfigValue(text) for key, text in texts.items() if '{"secure":' not in text}
