"""Looks for the files and variables from which AWS's tools take credentials."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpurig.base.problems import Problem
from gpurig.clouds.local_setup import LocalSetup

_VARIABLES = (
    *("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
)
_KEYS = {"aws:accessKey", "aws:sharedConfigFiles", "aws:sharedCredentialsFiles"}
_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}


def _missing_credentials(config: Mapping[str, Any]) -> Problem | None:
    files = (Path(os.environ.get(variable) or usual).expanduser() for variable, usual in _FILES.items())
    if config.keys() & _KEYS or any(map(os.environ.get, _VARIABLES)) or any(file.exists() for file in files):
        return None
    message = "No AWS credentials were found on this computer."
    return Problem("warning", "credentials", "aws", message, "Run `aws configure`, or `aws configure sso`.")


SETUP = LocalSetup(missing_credentials=_missing_credentials)
