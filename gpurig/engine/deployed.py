"""Finds a stack as it was deployed, whatever has become of its file since."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from gpurig.base import paths
from gpurig.base.names import StackName, project_of
from gpurig.base.problems import Problem, Refused, refuse
from gpurig.clouds import REGISTRY, cloud_named, providers
from gpurig.config import config_keys, stackfile
from gpurig.config.stackfile import StackFile
from gpurig.machine.spending import ledger_path
from gpurig.sandbox import stack as sandbox
from gpurig.state import State, origin
from gpurig.state.account import recorded_accounts
from gpurig.state.backend import has_made_something
from gpurig.state.component import require_stack_files_state
from gpurig.state.decryption import PROVIDER_KEYS
from gpurig.state.placement import Place, place_named, place_of, provider_settings
from gpurig.state.pulumi_errors import is_logged_out
from gpurig.state.target import Kind, Target
from gpurig.state.target_backend import backend_of


class Deployed(NamedTuple):
    target: Target
    # Set if the file does not lead to the deployment.
    warnings: list[Problem]
    # The sections in which the file differs from the deployment in other ways.
    edited: Sequence[str] = ()


def find(stack: str, overrides: list[str], rehearsal: bool = False, adopt: bool = False) -> Deployed:
    """Returns the stack as deployed. Raises the file's own refusal only if nothing was deployed under the name."""
    stackfile.require_project(stack)
    try:
        file, unreadable = stackfile.load(stack), None
    except Refused as refused:
        file, unreadable = _empty_file(stack), refused
    if overrides and not unreadable:
        file = stackfile.load(stack, overrides)
    found: Deployed | None
    if rehearsal:
        found = _rehearsal(replace(Target.of(file, rehearsal=True), adopt=adopt))
    else:
        found = _sandbox_or_cloud(Target(file, Kind.BACKEND, adopt=adopt))
    if unreadable and (found is None or not _is_known(found.target)):
        raise unreadable
    if found is None:
        # The file's own target is returned, so that the later refusal names the key.
        return Deployed(replace(Target.of(file, allow_managed=True), adopt=adopt), [])
    if unreadable:
        cause = unreadable.problems[0]
        message = f"Using what was deployed, since the stack file cannot be used: {cause.path}: {cause.message}"
        return found._replace(warnings=[Problem("warning", "bad-file", file.name, message)])
    return found


def _sandbox_or_cloud(target: Target) -> Deployed | None:
    """Returns the deployment that has a machine. If both or neither have one, returns the one that the file names."""
    local = replace(target, file=_on_cloud(target.file, "sandbox"), kind=Kind.SANDBOX)
    has_guest = bool(sandbox.guests_of(target.name))
    if target.cloud.runs_local_guests:
        if has_guest or not machine_in_the_backend(target):
            return Deployed(replace(target, kind=Kind.SANDBOX), [])
        return cloud_deployment(target)
    try:
        state = backend_of(target).state()
    except Refused:
        if target.cloud.uses_backend or not local.folder.exists():
            raise
        state = State({})
    require_stack_files_state(target.name, state)
    if place := _place(state):
        return _as_deployed(target, state, place)
    is_named = target.cloud.uses_backend
    is_own = target.adopt or origin.is_own_local("sandbox", target.name, target.file.origin)
    if is_own and (has_guest or (not is_named and sandbox.look_up(target.name).data_disks)):
        return Deployed(local, [_disagreement(target, Place("sandbox"))])
    return Deployed(target, []) if is_named else _as_last_deployed(target, state)


def cloud_deployment(target: Target) -> Deployed:
    """Returns the deployment of a stack that has a machine in the user's backend, though its file names the sandbox."""
    state = backend_of(target := replace(target, kind=Kind.BACKEND)).state()
    require_stack_files_state(target.name, state)
    return _as_deployed(target, state, _place(state) or Place(target.cloud.name))


def machine_in_the_backend(target: Target) -> Place | None:
    """Returns where the backend's machine is. A failure counts as None: a sandbox user may never have logged in."""
    with suppress(Refused):
        return _place(backend_of(replace(target, kind=Kind.BACKEND)).state())
    return None


def _place(state: State) -> Place | None:
    return place_of(state) or (Place("host") if state.of_type("gpurig:host:Machine") else None)


def _as_deployed(target: Target, state: State, place: Place) -> Deployed:
    is_named = target.cloud.name in REGISTRY
    named = place_named(target.cloud.name, target.file.config) if is_named else None
    if not target.adopt:
        origin.require_same_project(target.name, target.file.origin, state, named)
    target = replace(target, is_checked=True)
    provider = cloud_named(place.cloud).provider
    if named and not place.differs_from(named) and (named.account or not (provider and provider.account_key)):
        return Deployed(target, [], _edited(target))
    config: dict[str, Any] = {}
    secret: dict[str, str] = {}
    if provider:
        config = provider_settings(state, provider.name) | provider.settings_for(place.account, state.zone)
        if provider_settings(state, provider.name, secret=True):
            secret = provider_settings(backend_of(target).state(with_secrets=True), provider.name, secret=True)
    if stand_in := target.file.config.get("gpurig:rehearsal") or _last_config(target).get("gpurig:rehearsal"):
        config["gpurig:rehearsal"] = stand_in
    file = _on_cloud(target.file, place.cloud, config, _encryption(state))
    return Deployed(replace(target, file=file, secret_settings=secret), [_disagreement(target, place)])


def _as_last_deployed(target: Target, state: State) -> Deployed | None:
    """Returns the deployment from the stack's history. After a `down`, nothing else tells where the data disk is."""
    config = _last_config(target)
    machine = config.get("gpurig:machine") or {}
    if not cloud_named(cloud := str(machine.get("cloud")).strip().lower()).uses_backend:
        return None
    kept = {key: config[key] for key in config if key.partition(":")[0] in providers() or key == "gpurig:rehearsal"}
    place = place_named(cloud, kept)
    has_been_here = Path(target.file.folder, f"Pulumi.{target.name}.yaml").exists() or ledger_path(target).exists()
    if not (target.adopt or project_of(target.name) or has_been_here):
        message = "This stack has no file here, and may be that of another project with the same Pulumi name."
        fix = "If it is yours, restore its file, or add --adopt to `gpurig down`."
        raise refuse("not-owner", target.name, message, fix)
    file = _on_cloud(target.file, cloud, kept, _encryption(state))
    return Deployed(replace(target, file=file, is_checked=True), [_disagreement(target, place)])


def _rehearsal(target: Target) -> Deployed:
    kinds = target.stand_in.clouds()
    if not kinds or target.cloud.name in kinds:
        return Deployed(target, [])
    cloud = min(kinds)
    return Deployed(replace(target, file=_on_cloud(target.file, cloud)), [_disagreement(target, Place(cloud))])


def _is_known(target: Target) -> bool:
    return target.kind == Kind.BACKEND or target.folder.exists()


def _disagreement(target: Target, place: Place) -> Problem:
    named = place_named(target.cloud.name, target.file.config)
    message = f"The stack file names {named}, but {target.name} was deployed in {place}. Using what was deployed."
    return Problem("warning", "not-as-deployed", target.name, message)


def _edited(target: Target) -> list[str]:
    before, now = _last_config(target), target.file.config
    keys = [key for key in {**before, **now} if key.startswith("gpurig:") and "secure" not in str(now.get(key))]
    edited = (key for key in keys if before and _comparable(before.get(key)) != _comparable(now.get(key)))
    return [key.removeprefix("gpurig:") for key in edited]


def _comparable(value: Any) -> Any:
    """Normalizes a value for comparison, since Pulumi stores 13.0 as 13, and `--set` gives it as text."""
    if isinstance(value, dict):
        return {str(key).lower(): _comparable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_comparable, value))
    with suppress(ValueError):
        return float(str(value))
    return str(value).lower()


def _last_config(target: Target) -> dict[str, Any]:
    """Returns the config of the last update that created something, without its secrets."""
    last = next(filter(has_made_something, backend_of(target).history), {})
    entries = (last.get("config") or {}).items()
    plain = {key: entry.get("objectValue", entry.get("value")) for key, entry in entries if not entry.get("secret")}
    return config_keys.normalize_config(plain, target.project_name)[0]


def _encryption(state: State) -> dict[str, str]:
    """Returns the stack file keys that say how the state's secrets are encrypted."""
    provider = state.deployment.get("secrets_providers") or {}
    kept = provider.get("state") or {}
    values = (kept.get("salt"), provider.get("type") == "cloud" and kept.get("url"), kept.get("encryptedkey"))
    return {key: value for key, value in zip(PROVIDER_KEYS, values, strict=True) if value}


def _on_cloud(
    file: StackFile, cloud: str, config: dict[str, Any] | None = None, top: dict[str, str] | None = None
) -> StackFile:
    document = {**(top or {}), "config": {**(config or {}), "gpurig:machine": {"cloud": cloud}}}
    return replace(file, document=document, problems=())


def _empty_file(stack: str) -> StackFile:
    folder = Path(stack).resolve().parent if stack.endswith((".yaml", ".yml")) else paths.project_dir() / "stacks"
    name = StackName(stackfile.name_of(stack), stackfile.project_name(stackfile.project_for(folder)))
    return StackFile(name, {"config": {}}, folder, False)


def own_identity() -> str | None:
    """Returns the current project's identity, or None if its backend cannot be queried."""
    with suppress(Refused):
        return backend_of(Target(_empty_file(next(iter(backend_stack_names()), "none")), Kind.BACKEND)).owner
    return None


def backend_stack_names(with_resources: bool = False) -> list[str]:
    """Returns the stacks' names. Unless `with_resources`, includes destroyed stacks, whose data disk may be kept."""
    target = Target(_empty_file("none"), Kind.BACKEND)
    try:
        stacks = backend_of(target).stacks
    except Refused as refused:
        # Someone who has only tried the sandbox has never logged in, and has nothing in any backend.
        if is_logged_out(refused) and not _may_use_a_backend(target):
            return []
        raise
    used = (one for one in stacks if one.get("resourceCount") or (one.get("lastUpdate") and not with_resources))
    return sorted({one["name"].rpartition("/")[2] for one in used})


def _may_use_a_backend(target: Target) -> bool:
    """Returns whether a stack of the project was deployed to a real machine, from this computer or from another."""
    # The first deployment of a real machine writes a lock.
    locked = (path.name.removesuffix(".lock.json") for path in target.file.folder.glob("*.lock.json"))
    for name in locked:
        with suppress(Refused):
            file = stackfile.load(str(target.file.folder / f"Pulumi.{name}.yaml"))
            if Target(file, Kind.BACKEND).cloud.uses_backend:
                return True
    return any(not account.is_stand_in for account in recorded_accounts(target.project_name)[0])


def stacks_without_file(target: Target) -> list[str]:
    """Returns the project's stacks that have a machine but no file in this stack's folder, as after a rename."""
    if target.kind == Kind.BACKEND:
        names = backend_stack_names(with_resources=True)
    else:
        same = [one for one in local_targets() if (one.kind, one.file.origin) == (target.kind, target.file.origin)]
        names = [one.name for one in same if sandbox.guests_of(one.name) or one.stand_in.ids("instances/")]
    return [name for name in names if not any(target.file.folder.glob(f"*{name}.y*ml"))]


def local_targets() -> list[Target]:
    """Returns this computer's sandbox stacks and kept rehearsals, whose files may be in any project."""
    sandboxes = [Target(_on_cloud(one, "sandbox"), Kind.SANDBOX, is_checked=True) for one in _with_state(Kind.SANDBOX)]
    rehearsals = (Target(file, Kind.REHEARSAL, is_checked=True) for file in _with_state(Kind.REHEARSAL))
    return [*sandboxes, *(_rehearsal(target).target for target in rehearsals)]


def _with_state(kind: str) -> list[StackFile]:
    names = sorted(StackName.from_key(state.parent.name) for state in (paths.home() / kind).glob("*/state"))
    folders = ((origin.local_origin(kind, name) or paths.project_dir()) / "stacks" for name in names)
    return [StackFile(name, {"config": {}}, folder, False) for name, folder in zip(names, folders, strict=True)]
