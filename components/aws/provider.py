"""An explicit provider with the stack's `aws:` settings. The default one has no region, and retries a stock-out."""

import json
from importlib.metadata import version

import pulumi

from gpurig.clouds.aws.resources import MAX_RETRIES

from ..pulumi_internals import is_secret_key, whole_config

_CREDENTIALS = ("accessKey", "secretKey", "token", "assumeRoleWithWebIdentity")


def make_provider(
    name: str, region: str, parent: pulumi.Resource | None = None, account: str | None = None
) -> pulumi.ProviderResource:
    # Values are passed as text, as the engine does for a default provider, so no key needs to be known here.
    configured = {key.removeprefix("aws:"): value for key, value in whole_config("aws:").items()}
    settings: dict[str, pulumi.Input[str]] = {"maxRetries": str(MAX_RETRIES), **configured, "region": region}
    if account and not configured.keys() & {"allowedAccountIds", "forbiddenAccountIds"}:
        # Under another AWS_PROFILE, a refresh or a `destroy` would find nothing, and forget a machine that still runs.
        settings["allowedAccountIds"] = json.dumps([account])
    secret = [key for key in configured if key != "region" and (key in _CREDENTIALS or is_secret_key(f"aws:{key}"))]
    settings |= {key: pulumi.Output.secret(settings[key]) for key in secret}
    options = pulumi.ResourceOptions(parent=parent, version=version("pulumi-aws"), additional_secret_outputs=secret)
    return pulumi.ProviderResource("aws", name, settings, options)
