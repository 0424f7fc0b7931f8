"""Decides what each step of a VM waits for besides its own needs: apt's packages, or the machine's kernel module."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from gpurig.plan import SYSTEM_PACKAGES, Step

# They need no compiler and no curl, unless they fetch an archive.
_SELF_SUFFICIENT = ("cuda", "cuda-libraries", "cudnn", "environment", "elixir", "idle", "cluster")
# They run only software that the catalog names.
_OURS = (*_SELF_SUFFICIENT, "scratch", "driver", "cuda-installer", "exla", "livebook", "buckets")


def with_waits(steps: Sequence[Step], users: Collection[str]) -> list[Step]:
    """Returns the steps with their waits. `users` names the environments that hold packages of the user's.

    Other machines may load the module that this one builds, so none of the user's code runs before it is copied.
    """
    first = [step.name for step in steps].index(SYSTEM_PACKAGES) + 1
    shares = any(step.shares_module for step in steps)
    ordered = list(steps[:first])
    awaited: dict[str, set[str]] = {}
    for step in steps[first:]:
        script = (step.script or step.name).removeprefix("steps/").removesuffix(".sh")
        is_users = step.name in users or script not in _OURS
        is_early = not is_users and script in _SELF_SUFFICIENT and "SHA256" not in step.parameters
        earlier = (*step.after, *step.built_on)
        awaited[step.name] = set(earlier).union(*(awaited.get(name, ()) for name in earlier))
        wait = "driver" if is_users and shares else SYSTEM_PACKAGES
        if not is_early and wait not in awaited[step.name]:
            awaited[step.name] |= {wait, SYSTEM_PACKAGES}
            step = replace(step, after=(*step.after, wait))
        ordered.append(step)
    return ordered
