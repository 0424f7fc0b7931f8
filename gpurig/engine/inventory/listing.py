"""Lists an account, through its cloud's own client or from the stand-in's folder."""

from gpurig.base.paths import cloud_on_path
from gpurig.clouds import providers
from gpurig.clouds.api_calls import CloudApiError, answering
from gpurig.clouds.inventory import Listing
from gpurig.rehearsal.cloud import StandInCloud
from gpurig.rehearsal.records import RECORDS
from gpurig.state.account import Account

# By name, so that neither client is imported for the other's account.
_NO_LOGIN = ("NoCredentialsError", "DefaultCredentialsError")


def list_account(account: Account) -> Listing:
    """Never raises for what the cloud does not tell: that is among the gaps."""
    folder = account.folder or cloud_on_path(account.cloud)
    if account.is_stand_in and not folder:
        return Listing([], [])
    try:
        with answering():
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
