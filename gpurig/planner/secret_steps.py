"""Gives each step the secrets whose markers it holds, and no others."""

from collections.abc import Mapping
from dataclasses import replace

from gpurig.base.secret import Secret
from gpurig.plan import Plan, Step


def with_secrets(plan: Plan, secrets: Mapping[str, Secret]) -> Plan:
    if not secrets:
        return plan
    workers = tuple(with_secrets(worker, secrets) for worker in plan.workers)
    steps = tuple(_with_own(step, secrets) for step in plan.steps)
    sources = {marker: secrets[marker] for marker in plan.network.ssh_from if marker in secrets}
    return plan._replace(steps=steps, workers=workers, secret_sources=sources)


def _with_own(step: Step, secrets: Mapping[str, Secret]) -> Step:
    texts = (*step.parameters.values(), *step.texts.values())
    own = {marker: secret for marker, secret in secrets.items() if any(marker in text for text in texts)}
    return replace(step, secrets={**step.secrets, **own})
