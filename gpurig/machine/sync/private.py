"""Detects what sync skips unless asked: credentials, and environments, which work only where they were made."""

import re
from collections.abc import Collection

from gpurig.machine.sync.ignore import Parts, is_ignored, parse

_PATTERNS = """
.env .env.* *.env .envrc !.env.example !.env.sample !.env.template
.ssh/ .gnupg/ .aws/ .azure/ .kube/ **/.config/gcloud/ **/.docker/config.json **/huggingface/token
.netrc .pgpass .pypirc .git-credentials .s3cfg .boto rclone.conf kaggle.json
id_rsa* id_dsa* id_ecdsa* id_ed25519* !*.pub *.pem *.key *.p12 *.pfx *.ppk
credentials.json *_credentials.json service[-_]account*.json client_secret*.json
.venv venv/
"""
_RULES = parse("\n".join(_PATTERNS.split()), 0)
# A key file, or a cloud account's key in JSON. It is matched by content, because its name could be anything.
_KEY = re.compile(rb'(\A\s*|"private_key":\s*")-----BEGIN [A-Z ]*PRIVATE KEY')
KEY_SUFFIXES = ("", ".json", ".txt")
LARGEST_KEY_BYTES = 16_384
# Copied whole if the source is an environment. The rest of that folder may be a project, as after `python -m venv .`
ENVIRONMENT_PARTS = ("pyvenv.cfg", "conda-meta", "bin", "include", "lib", "lib64", "share", "ssl")


def is_private(path: Parts, is_folder: bool) -> bool:
    return is_ignored(_RULES, path, is_folder)


def is_key(content: bytes) -> bool:
    return bool(_KEY.search(content))


def is_environment(entries: Collection[str]) -> bool:
    """Returns whether a folder with these entries is a venv, uv or conda environment."""
    return "pyvenv.cfg" in entries or "conda-meta" in entries
