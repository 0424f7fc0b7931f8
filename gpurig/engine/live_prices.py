"""Fetches a cloud's current prices with the user's credentials, and stores them."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pkgutil import resolve_name

from gpurig.base.problems import Problem, Refused, Severity
from gpurig.base.secret import Secret, encrypted_in, leaves, with_leaves
from gpurig.clouds import vm_cloud
from gpurig.clouds.api_calls import CloudApiError
from gpurig.clouds.price_cache import store_prices
from gpurig.clouds.prices import PRICE_READERS, PriceReader, RegionClosed
from gpurig.clouds.provider import provider_config
from gpurig.config.stackfile import StackFile


def refresh_prices(
    cloud: str, regions: Sequence[str], file: StackFile | None, say: Callable[[str], None]
) -> list[Problem]:
    """Stores the prices of each region, or else of the user's usual one. A region that fails keeps what it had.

    Returns a warning about the regions that failed. Raises Refused if all did.
    """
    reader: PriceReader = resolve_name(PRICE_READERS[cloud])(_provider_settings(file, cloud) if file else {})
    title, reasons, done = vm_cloud(cloud).title, [], []
    try:
        regions = regions or [reader.usual_region()]
        for region in regions:
            say(f"Fetching {title}'s prices in {region}.")
            try:
                store_prices(cloud, region, reader.prices_in(region))
                done.append(region)
            except RegionClosed as error:
                reasons.append(str(error))
    except CloudApiError as error:
        reasons.append(str(error))
    if not reasons:
        return []
    where = f" in {', '.join(one for one in regions if one not in done)}" if regions else ""
    message = f"{title}'s prices{where} could not be fetched, and stay as they were: {'; '.join(sorted(set(reasons)))}."
    severity: Severity = "warning" if done else "error"
    problems = [Problem(severity, "cloud-error", "--live", message, reader.needs)]
    if not done:
        raise Refused(problems)
    return problems


def _provider_settings(file: StackFile, cloud: str) -> dict[str, str]:
    """Returns the stack's settings for the cloud's provider as Pulumi would pass them: decrypted, and as text."""
    # Only keys in gpurig's own namespace are decrypted, so these are put there.
    config = {f"gpurig:{key}": value for key, value in provider_config(file.config, cloud).items() if value is not None}
    if encrypted_in(config):
        from gpurig.state.decryption import Encrypted, with_decrypted  # loads Pulumi

        config = with_decrypted(config, Encrypted.of(replace(file, document=file.document | {"config": config})))
        config = with_leaves(config, {place: one.text for place, one in leaves(config) if isinstance(one, Secret)})
    return {
        key.removeprefix("gpurig:"): value if isinstance(value, str) else json.dumps(value, default=str)
        for key, value in config.items()
    }
