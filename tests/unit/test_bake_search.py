"""The search for credentials that the scrub does not know of."""

import hashlib
import json
import os
import subprocess
import sys

import pytest

from bootstrap.bake.search import credentials_in
from gpurig.base import paths
from gpurig.planner.baking import Contents

KEY = "-----BEGIN " + "PRIVATE KEY-----\n" + "Ab1+" * 16 + "\n"
LETTERS = "aB3dE" * 8
LAYER = "var/lib/docker/overlay2/0a/diff"


def plant(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("etc/app/deploy", KEY),
        ("opt/app/account.json", json.dumps({"private_key": KEY})),
        ("opt/gpurig/jax/lib/python3.12/site-packages/mine/token", "hf_" + LETTERS),
        ("etc/environment", f'WANDB_API_KEY="{LETTERS}"'),
        ("opt/code/.git/config", f"url = https://me:{LETTERS}@example.com/x.git"),
        (f"{LAYER}/root/.aws/credentials", f"aws_secret_access_key = {LETTERS}"),
        (f"{LAYER}/root/.netrc", f"machine example.com\n  login me\n  password {LETTERS}"),
        ("var/lib/docker/image/overlay2/imagedb/content/sha256/1", json.dumps({"Env": [f"MY_TOKEN={LETTERS}"]})),
    ],
)
def test_a_credential_is_found_anywhere(tmp_path, path, text):
    plant(tmp_path, {path: text})
    assert list(credentials_in(tmp_path)) == [f"/{path}"]


def test_what_packages_installed_is_passed_over_but_not_what_lies_beside_it_or_was_edited(tmp_path):
    site, digest = "opt/env/lib/python3.12/site-packages", hashlib.md5(KEY.encode()).hexdigest()
    public = ["usr/lib/a/key", f"{LAYER}/usr/share/key", f"{site}/b/a,key", "opt/env/share/key", "etc/sample"]
    public += ["opt/cache/c-1/key", "opt/mix/deps/d/key", f"{LAYER}/etc/ssh/ssh_host_rsa_key", "x/node_modules/e/key"]
    mine = ["usr/lib/a/mine", "usr/share/key", f"{site}/b/mine", "opt/env/mine", "etc/edited"]
    plant(tmp_path, dict.fromkeys(public, KEY) | dict.fromkeys(mine, KEY + "mine"))
    lists = {
        "var/lib/dpkg/info/a.md5sums": f"{digest}  lib/a/key\n",
        "var/lib/dpkg/status": f"Conffiles:\n /etc/sample {digest}\n /etc/edited {digest}\n",
        f"{LAYER}/var/lib/dpkg/info/a.md5sums": f"{digest}  usr/share/key\n",
        f"{site}/b-1.dist-info/RECORD": '"b/a,key",,\n',
        "opt/env/conda-meta/c-1.json": '{"files": ["share/key"]}',
        "opt/env/conda-meta/damaged.json": "[",
        "opt/cache/c-1/info/index.json": "{}",
        "opt/mix/deps/d/hex_metadata.config": "",
    }
    plant(tmp_path, lists)
    # So that the layer's key is excused by its list alone.
    plant(tmp_path, {name: KEY + "public" for name in public if name != "etc/sample"})
    assert sorted(credentials_in(tmp_path)) == sorted(f"/{name}" for name in mine)


def test_code_and_settings_that_only_speak_of_credentials_pass_and_no_link_is_followed(tmp_path):
    lines = [
        KEY.splitlines()[0],
        "HF_TOKEN=$HF_TOKEN",
        "TOKEN_FILE=/etc/app2/tokens/current",
        "http://user:password@host",
    ]
    plant(tmp_path, {"root/etc/notes": "\n# ".join(lines), "outside/key": KEY})
    (tmp_path / "root/folder").symlink_to(tmp_path / "outside")
    (tmp_path / "root/file").symlink_to(tmp_path / "outside/key")
    os.mkfifo(tmp_path / "root/pipe")
    assert credentials_in(tmp_path / "root") == {}


def test_the_refusal_names_paths_and_no_secret_and_a_path_can_be_allowed(tmp_path):
    plant(tmp_path, {"opt/app/token": "hf_" + LETTERS, "opt/app2/key": KEY})

    def said(*allowed):
        steps = Contents({}, [], [], allowed).for_scrub
        command = [sys.executable, "-I", paths.BOOTSTRAP / "bake/search.py", ".", steps]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert bool(done.returncode) == bool(done.stderr) and LETTERS not in done.stderr
        return done.stderr

    assert "/opt/app/token" in said() and "/opt/app2/key" in said("/opt/app")
    assert said("/opt/app/", "/opt/*/key") == ""
