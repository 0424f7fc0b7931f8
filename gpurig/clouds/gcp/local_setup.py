"""Reads gcloud's own configuration."""

import configparser
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpurig.base.problems import Problem
from gpurig.clouds.gcp.resources import gcp_setting
from gpurig.clouds.local_setup import LocalSetup

_CREDENTIAL_VARIABLES = (
    *("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_OAUTH_ACCESS_TOKEN"),
    *("GOOGLE_CREDENTIALS", "GOOGLE_CLOUD_KEYFILE_JSON", "GCLOUD_KEYFILE_JSON"),
)


def _gcloud_folder() -> Path:
    usual = Path(os.environ.get("APPDATA", "")) if os.name == "nt" else Path.home() / ".config"
    return Path(os.environ.get("CLOUDSDK_CONFIG") or usual / "gcloud")


def _default_project() -> str | None:
    folder, name = _gcloud_folder(), os.environ.get("CLOUDSDK_ACTIVE_CONFIG_NAME")
    settings = configparser.RawConfigParser()
    with suppress(OSError, ValueError):
        name = name or (folder / "active_config").read_text(encoding="utf-8").strip()
    with suppress(configparser.Error, ValueError):
        settings.read(folder / "configurations" / f"config_{name or 'default'}", encoding="utf-8")
    return gcp_setting("project", None) or settings.get("core", "project", fallback=None) or None


def _missing_credentials(config: Mapping[str, Any]) -> Problem | None:
    is_named = config.keys() & {"gcp:credentials", "gcp:accessToken"} or any(map(os.environ.get, _CREDENTIAL_VARIABLES))
    if is_named or (_gcloud_folder() / "application_default_credentials.json").exists():
        return None
    message = "No Google credentials for programs were found on this computer."
    return Problem("warning", "credentials", "gcp", message, "Run `gcloud auth login --update-adc`.")


SETUP = LocalSetup(_default_project, _missing_credentials)
