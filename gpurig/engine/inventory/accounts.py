"""Finds the accounts in which a project may have resources. An account that it never used or named is not contacted."""

from collections.abc import Iterable
from contextlib import suppress

from gpurig.base import paths
from gpurig.base.problems import Problem, Refused
from gpurig.clouds import cloud_named
from gpurig.clouds.provider import provider_config
from gpurig.config import stackfile
from gpurig.state.account import Account, recorded_accounts
from gpurig.state.target import REHEARSAL_PROJECT, Kind, Target


class SettingsEncrypted(Exception):
    """A stack's provider settings cannot be decrypted, and other credentials might lead to another account."""


def account_of(target: Target, cloud: str, is_stand_in: bool = False, zone: str | None = None) -> Account | None:
    """Returns the target's account, or None if the target is on no cloud or names no project."""
    if not (provider := cloud_named(cloud).provider) or target.kind == Kind.SANDBOX:
        return None
    # These load Pulumi, which the status of a sandbox or a host does without.
    from gpurig.engine.component_vms import settings_of
    from gpurig.engine.throwaway import unencrypted_provider_config
    from gpurig.engine.workspace import config_values

    cloud = provider.name
    if target.component:
        listed = provider.listing_settings(settings_of(target.component), zone or "")
        return None if listed is None else Account(cloud, listed, is_stand_in or target.is_local)
    if target.kind == Kind.REHEARSAL:
        return Account(cloud, {"gcp:project": REHEARSAL_PROJECT}, is_stand_in=True, folder=target.stand_in.folder)
    settings = config_values(unencrypted_provider_config(target), cloud)
    written = provider_config(target.file.config, cloud)
    if any(value is not None and key not in settings for key, value in written.items()):
        settings = _decrypted(target, cloud)
    listed = provider.listing_settings(settings, zone or str(target.file.machine_value("zones")))
    return None if listed is None else Account(cloud, listed, is_stand_in or target.is_local)


def other_accounts(deployed: Iterable[str]) -> tuple[list[Account], list[Problem]]:
    """Returns the accounts of the stack files that are not among `deployed`, and those recorded on this computer."""
    accounts, problems = recorded_accounts(stackfile.project_name(paths.project_dir()))
    for name in sorted({*stackfile.names_starting("")} - {*deployed}):
        # `check` reports a broken file. If the stack was deployed from here, its account is recorded anyway.
        with suppress(Refused):
            target = Target(stackfile.load(name), Kind.BACKEND)
            try:
                accounts += filter(None, [_intended_account(target)])
            except SettingsEncrypted:
                problems.append(encrypted_settings_warning(target))
    # Of several entries for one account the first is used, and a record has no credentials.
    return sorted(accounts, key=lambda account: (account.is_guess, bool(account.note))), problems


def encrypted_settings_warning(target: Target) -> Problem:
    message = "Its account is not listed, because some of its provider settings are encrypted and could not be read."
    fix = "Log in to the backend that has this stack, with its passphrase."
    return Problem("warning", "credentials", target.name, message, fix)


def _intended_account(target: Target) -> Account | None:
    """Returns the stack's account. Skips an untouched shipped stack, which would lead to this shell's account."""
    keys = target.cloud.provider.login_keys if target.cloud.provider else ()
    is_named = any(map(target.file.config.get, keys))
    was_used = target.lock_file.exists() or not {"encryptionsalt", "secretsprovider"}.isdisjoint(target.file.document)
    account = account_of(target, target.cloud.name) if is_named or was_used else None
    return account and account._replace(is_guess=not is_named)


def _decrypted(target: Target, cloud: str) -> dict[str, str]:
    from pulumi import automation

    from gpurig.engine.workspace import config_values, open_stack

    with suppress(automation.CommandError, Refused, OSError), open_stack(target) as stack:
        if stack:
            return config_values(stack.get_all_config(), cloud)
    raise SettingsEncrypted
