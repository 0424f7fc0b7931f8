"""A program's refusal, read as the `gpurig` command reads it."""

import os
from contextlib import contextmanager
from unittest import mock

import pulumi
from support.plans import refused_with

from gpurig.base.problems import JSON_VARIABLE, Refused, problems_in


@contextmanager
def program_refuses(code, path, match=""):
    """Like `refused_with`, for a Pulumi program, which hands its problems over in the text of a RunError."""
    with refused_with(code, path, match) as caught, mock.patch.dict(os.environ, {JSON_VARIABLE: "1"}):
        try:
            yield caught
        except Refused as refused:
            raise AssertionError("Pulumi would show this refusal with a traceback") from refused
        except pulumi.RunError as error:
            raise Refused(problems_in(str(error))) from error
