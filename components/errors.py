"""How a Pulumi program reports problems."""

from collections.abc import Iterator
from contextlib import contextmanager

import pulumi

from gpurig.base.problems import Refused


@contextmanager
def reporting_refusals() -> Iterator[None]:
    """Turns Refused into RunError, which Pulumi prints without a traceback."""
    try:
        yield
    except Refused as refused:
        raise pulumi.RunError(refused.handed_over()) from None
