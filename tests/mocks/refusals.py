"""A program's refusal."""

from contextlib import contextmanager

from support.plans import refused_with

from gpurig.testing import Refusal


@contextmanager
def program_refuses(code, path, match=""):
    """Like `refused_with`, for a Pulumi program, which must hand its problems over in a RunError."""
    with refused_with(code, path, match) as caught:
        yield caught
    assert isinstance(caught.value, Refusal), "Pulumi would show this refusal with a traceback"
