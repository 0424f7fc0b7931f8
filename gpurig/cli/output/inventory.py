"""The part of `status` that lists gpurig's other billed resources in an account."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gpurig.base.problems import Problem
from gpurig.cli.output.billing import rate, rates, total_rate
from gpurig.cli.output.report import Report, age, escaped
from gpurig.clouds.inventory import MACHINE, Item, Listing
from gpurig.engine.inventory import accounts
from gpurig.engine.inventory.counting import counted, names_of
from gpurig.engine.inventory.listing import list_account
from gpurig.engine.stack_status import Status
from gpurig.state.account import Account
from gpurig.state.holdings import Billed
from gpurig.state.target import Kind, Target

_OWNER_LABELS = {"this project": "this project's", "another project": "another project's", "unknown": "owner not known"}


def show_for_stack(status: Status, report: Report, identity: Callable[[], str]) -> None:
    """Prints the stack's images and snapshots, and any resource with its name that `status` has not counted."""
    report.fields["also"] = []
    if not (account := _account_of(status, report)):
        return
    listing, name = list_account(account), status.target.name
    shown = counted(name, status.billed, listing.items)
    rest = [item for item in listing.items if item.stack in names_of(name) and item.id not in shown]
    owner = identity() if any(item.owner for item in rest) else None
    report.fields["also"] = [_fields(item, owner) for item in rest]
    _show(f"Also under its name in {account.title}", rest, owner, report)
    _warn(account, listing, report)


def show_accounts(
    statuses: Sequence[Status], report: Report, only_rehearsals: bool, identity: Callable[[], str | None]
) -> list[Billed]:
    """Prints each account's resources that `statuses` do not count, and returns those that are really billed."""
    found = [account for status in statuses if (account := _account_of(status, report))]
    if not only_rehearsals:
        more, problems = accounts.other_accounts(one.target.name for one in statuses if one.target.kind == Kind.BACKEND)
        found += more
        report.note(problems)
    distinct: dict[object, Account] = {}
    for account in found:
        distinct.setdefault(account.key, account)
    with ThreadPoolExecutor() as pool:
        listings = list(pool.map(list_account, distinct.values()))
    owner = identity() if any(item.owner for listing in listings for item in listing.items) else None
    report.fields["accounts"], billed, seen = [], [], set()
    for account, listing in zip(distinct.values(), listings, strict=True):
        # Two profiles may lead to one account.
        items = [item for item in listing.items if (account.folder, item.id) not in seen]
        seen |= {(account.folder, item.id) for item in items}
        near = [one for one in statuses if account.folder == _stand_in_folder(one.target)]
        shown = {found: one.target.name for one in near for found in counted(one.target.name, one.billed, items)}
        rest = [item for item in items if item.id not in shown]
        entry = {"cloud": account.cloud, "account": account.title, "rehearsal": account.folder is not None}
        item_fields = [_fields(item, owner) | {"counted_with": shown.get(item.id)} for item in items]
        report.fields["accounts"].append({**entry, "complete": not listing.gaps, "items": item_fields})
        where = f"the rehearsal of {near[0].target.name}" if account.folder else account.title
        _show(f"\nAlso in {where}", rest, owner, report)
        _warn(account, listing, report)
        billed += [] if account.folder else _billed(rest)
    return billed


def _stand_in_folder(target: Target) -> Path | None:
    return target.stand_in.folder if target.kind == Kind.REHEARSAL else None


def _account_of(status: Status, report: Report) -> Account | None:
    try:
        return accounts.account_of(status.target, status.cloud, status.is_stand_in, status.zone)
    except accounts.SettingsEncrypted:
        report.note([accounts.encrypted_settings_warning(status.target)])
        return None


def _warn(account: Account, listing: Listing, report: Report) -> None:
    fix = f"More may be billed there. docs/{account.cloud}.md lists the permissions."
    if account.note:
        fix += f" If you have left this account, delete {account.note}."
    path = account.title.removeprefix("the ")
    report.note(Problem("warning", "not-checked", path, gap, fix) for gap in listing.gaps)


def _billed(items: Sequence[Item]) -> list[Billed]:
    return [Billed(one.what, one.id, one.detail, one.hourly, one.since, month_price=one.month_price) for one in items]


def _ownership(item: Item, owner: str | None) -> str:
    """Returns who owns the item. An owner mark means nothing unless this project's own identity is known."""
    if not (item.owner and owner):
        return "unknown" if item.owner else "unmarked"
    return "this project" if item.owner == owner else "another project"


def _show(heading: str, items: Sequence[Item], owner: str | None, report: Report) -> None:
    if not items:
        return
    report.say(f"{heading}: {total_rate(_billed(items))}")
    rows = []
    for item in sorted(items, key=lambda item: item.stack or ""):
        whose = _ownership(item, owner)
        old = f"{age(time.time() - item.since)} old" if item.since else ""
        facts = (item.name, item.detail, item.place, old, _OWNER_LABELS.get(whose, whose))
        detail = escaped(", ".join(filter(None, facts)))
        rows.append([f"  {item.what}", rate(item.hourly, item.what == MACHINE), detail])
        # Never suggest deleting another project's resource.
        rows += [["", "", f"  {item.delete_command}"]] if whose != "another project" else []
    report.table(rows)


def _fields(item: Item, owner: str | None) -> dict[str, Any]:
    return {
        "kind": item.what,
        **{key: getattr(item, key) for key in ("id", "name", "place", "detail", "size_gb", "stack", "owner")},
        "whose": _ownership(item, owner),
        "created": item.since and datetime.fromtimestamp(item.since, UTC).isoformat(timespec="seconds"),
        **rates(item.hourly, item.month_price),
        "delete_command": item.delete_command,
    }
