"""Lists an account, through its cloud's own client or from the stand-in's folder."""

from gpurig.base.paths import stand_in_cloud_folder
from gpurig.clouds import providers
from gpurig.clouds.api_calls import CloudApiError, as_api_errors
from gpurig.clouds.inventory import Listing
from gpurig.rehearsal.cloud import StandInCloud
from gpurig.rehearsal.records import RECORDS
from gpurig.state.account import Account

# Matched by name, so that one cloud's client is not imported for the other cloud's account.
_NO_LOGIN = ("NoCredentialsError", "DefaultCredentialsError")


def list_account(account: Account) -> Listing:
    """Returns the account's listing. What the cloud fails to answer becomes a gap in the listing, not an exception."""
    folder = account.folder or stand_in_cloud_folder(account.cloud)
    if account.is_stand_in and not folder:
        return Listing([], [])
    try:
        with as_api_errors():
            provider, settings = providers()[account.cloud], account.settings
            if folder:
                scopes, gaps = RECORDS[account.cloud](StandInCloud(folder), settings), list[str]()
            else:
                scopes, gaps = provider.fetch_records(settings)
            return Listing([item for at, own in scopes.items() for item in provider.items_in(own, at, settings)], gaps)
    except CloudApiError as unanswered:
        if account.is_guess and type(unanswered.__cause__).__name__ in _NO_LOGIN:
            return Listing([], [])
        return Listing([], [f"Nothing could be listed: {unanswered}."])
