"""Runs a bake on a cloud. Its state outlives a killed run, so that the next run can delete what is still billed."""

import json
import secrets
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from pulumi import automation

from gpurig.base import paths
from gpurig.base.names import key_of
from gpurig.base.problems import refuse
from gpurig.base.secret import reveal_secrets
from gpurig.clouds import providers
from gpurig.clouds.aws import resources as aws
from gpurig.engine import capacity, recovery, strays
from gpurig.engine.calls import Say, destroy, display_options, run_to_completion
from gpurig.engine.present import refreshed_state
from gpurig.engine.recovery import without_half_replaced
from gpurig.engine.throwaway import side_stack, throwaway_stack
from gpurig.planner.baking import AMI, PART_OF_IMAGE, BakeRequest, Contents, Image, helper_config
from gpurig.state import State
from gpurig.state.target import Kind, Target

FORMAT = 1


def folder_of(target: Target) -> Path:
    return target.folder / "bake" if target.kind == Kind.REHEARSAL else paths.home() / "bake" / key_of(target.name)


def bake(target: Target, state: State, config: automation.ConfigMap, name: str, contents: Contents, say: Say) -> Image:
    cloud = target.cloud.name
    if not (vms := state.of_type(providers()[cloud].vm)):
        fix = "Undo the edit, or run `gpurig up` first."
        raise refuse("not-as-deployed", "machine.cloud", f"The machine is not on {cloud}.", fix)
    vm = reveal_secrets(vms[0]["outputs"])
    zone = vm[providers()[cloud].zone_output]
    # These do not come from `config`, in which the secrets are decrypted.
    sections = target.document()["config"]
    order = BakeRequest(name, providers()[cloud].boot_disk(vm), zone, contents.for_scrub, helper_config(sections, zone))
    for warning in capacity.require_quota_to_bake(target, config, order.helper):
        say(f"warning: {warning}")
    stack = _open(target, config, {"gpurig:order": json.dumps(order._asdict(), default=str)})
    try:
        made = run_to_completion(stack, lambda: stack.up(show_secrets=False, **display_options(say))).outputs
        image = Image(made["reference"].value, made["deleteCommand"].value)
        # Reported now, in case the cleanup fails.
        say(f"The image {image.reference} is made.")
        return image
    finally:
        _take_down(stack, target, say)


def clean_up(target: Target, config: automation.ConfigMap, say: Say) -> bool:
    if not folder_of(target).exists():
        return False
    say("An earlier bake did not finish; deleting what it left.")
    _take_down(_open(target, config, {}), target, say)
    return True


def _open(target: Target, config: automation.ConfigMap, own: dict[str, str]) -> automation.Stack:
    folder, cloud = folder_of(target), target.cloud.name
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    if not (kept := folder / "secrets.json").exists():
        kept.write_text(json.dumps({"format": FORMAT, "passphrase": secrets.token_hex()}), encoding="utf-8")
    passphrase = json.loads(kept.read_text(encoding="utf-8"))["passphrase"]
    return side_stack(folder, passphrase, target, cloud, "bake", own, config)


def _take_down(stack: automation.Stack, target: Target, say: Say) -> None:
    """Deletes everything except a finished image."""
    say("Deleting the helper VM and the copies.")
    snapshots = _snapshots_being_made(stack, target, State.of(stack))
    # Only gpurig writes the helper's state, which need not look like a stack file's.
    target = replace(target, is_checked=True)
    # The refresh is also needed because the provider fails to delete a helper that is already gone.
    state = strays.adopt(stack, target, refreshed_state(stack, target, say), say)
    deployment = state.deployment
    if snapshots:
        deployment = without_half_replaced(deployment | {"resources": [*deployment["resources"], *snapshots]})
    if (deployment := with_image_retained(deployment)) != state.deployment:
        run_to_completion(stack, lambda: recovery.write_state(stack, deployment))
    destroy(stack, say)
    shutil.rmtree(folder_of(target))


def _snapshots_being_made(stack: automation.Stack, target: Target, state: State) -> list[dict[str, Any]]:
    """Returns the pending EBS snapshots. Recovery misses them, and an unscrubbed one holds the machine's keys."""
    adopted = []
    for resource in recovery.being_created(state):
        if resource["type"] == aws.SNAPSHOT:
            inputs = resource["inputs"]
            wanted = {"volume": inputs["volumeId"], "name": inputs["tags"]["Name"], "region": inputs["region"]}
            config = stack.get_all_config()
            with throwaway_stack(target, "aws", "snapshots", {"gpurig:snapshot": wanted}, config) as find:
                ids = find.up(show_secrets=False).outputs["ids"].value
            adopted += [resource | {"id": found, "outputs": inputs} for found in ids[:1]]
    return adopted


def with_image_retained(deployment: dict[str, Any]) -> dict[str, Any]:
    """Retains an AMI's snapshot once the AMI exists. If retained from the start, a failure would leave it billed."""
    resources = deployment.get("resources") or []
    if not any(resource["type"] == AMI for resource in resources):
        return deployment
    retained = [one | {"retainOnDelete": True} if one["urn"].endswith(PART_OF_IMAGE) else one for one in resources]
    return deployment | {"resources": retained}
