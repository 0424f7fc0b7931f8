"""The cloud's provider for the machine being declared: an explicit one, or else the default, with the stack's config.

Lookups must ask the provider that makes the resources, or they could miss a kept disk.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import pulumi

from .pulumi_internals import is_mocked, wait_for, whole_config


class _Explicit(NamedTuple):
    provider: pulumi.ProviderResource
    config: dict[str, str]


# An `apply` keeps the context in which it was declared, so later lookups also get their own machine's provider.
_explicit: ContextVar[_Explicit | None] = ContextVar("explicit", default=None)


def provider_in(opts: pulumi.ResourceOptions, cloud: str) -> pulumi.ProviderResource | None:
    """Returns the cloud's provider that a component with these options hands to its children."""
    listed = opts.providers.values() if isinstance(opts.providers, Mapping) else opts.providers or ()
    inherited = opts.parent.get_provider(f"{cloud}:index:Any") if opts.parent else None
    return next((one for one in (opts.provider, *listed, inherited) if one and one.package == cloud), None)


@contextmanager
def using(provider: pulumi.ProviderResource | None) -> Iterator[None]:
    token = _explicit.set(_Explicit(provider, _place_of(provider)) if provider else None)
    try:
        yield
    finally:
        _explicit.reset(token)


def _place_of(provider: pulumi.ProviderResource) -> dict[str, str]:
    outputs = {key: getattr(provider, key, None) for key in ("project", "region", "zone")}
    values = {key: wait_for(output.future()) for key, output in outputs.items() if output is not None}
    return {f"{provider.package}:{key}": value for key, value in values.items() if value}


def explicit_provider(package: str) -> pulumi.ProviderResource | None:
    return found.provider if (found := _explicit.get()) and found.provider.package == package else None


def cloud_config() -> dict[str, str]:
    """Returns the provider's settings as a stack's config. An explicit provider inherits none from the stack."""
    return found.config if (found := _explicit.get()) else whole_config()


def may_answer_nothing() -> bool:
    """Returns whether an empty answer is no error: from mocks, or a provider whose settings a preview cannot know."""
    return is_mocked() or (pulumi.runtime.is_dry_run() and _explicit.get() is not None)
