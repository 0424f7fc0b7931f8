"""The identity with which a stack's VMs reach its buckets, and what it may do there."""

from collections.abc import Iterable
from typing import NamedTuple

from gpurig.spec.buckets import BucketUrl


class Grant(NamedTuple):
    # With no prefix, the whole bucket.
    url: BucketUrl
    writable: bool

    def covers(self, other: "Grant") -> bool:
        is_within = f"{other.url}/".startswith(f"{self.url}/")
        return is_within and (self.writable or not other.writable)


class IdentityPlan(NamedTuple):
    """A service account or a role that is made for the stack. All of its nodes share it."""

    name: str
    grants: tuple[Grant, ...]


def without_covered(grants: Iterable[Grant]) -> tuple[Grant, ...]:
    """Returns the grants in a fixed order, without those that another includes."""
    every = sorted(set(grants))
    return tuple(one for one in every if not any(other != one and other.covers(one) for other in every))
