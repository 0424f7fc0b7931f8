"""`gpurig offers --live` uses the credentials that a stack file holds as Pulumi secrets."""

import subprocess

from support.needs import need_program
from support.price_api import serving_prices, signed_for
from typer.testing import CliRunner

from gpurig.cli.app import app


def test_an_encrypted_key_signs_the_requests(new_home, tmp_path, monkeypatch):
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "words")
    monkeypatch.setenv("PULUMI_HOME", str(tmp_path / "pulumi"))
    (tmp_path / "Pulumi.yaml").write_text("name: own\nruntime: python\n")
    stack = tmp_path / "Pulumi.dev.yaml"
    stack.write_text("config:\n  aws:secretKey: plain\n  gpurig:machine: {cloud: aws, gpu: L4}\n")
    for arguments in ("stack init dev", "config set --secret aws:accessKey HIDDENKEY"):
        subprocess.run([need_program("pulumi"), *arguments.split()], cwd=tmp_path, check=True, capture_output=True)
    with serving_prices() as api:
        api.stock("us-east-1", {"g6.xlarge": 0.9}, {})
        done = CliRunner().invoke(app, ["offers", str(stack), "--live", "--gpu", "L4"])
    assert done.exit_code == 0, done.output
    assert {signed_for(request)[0] for request in api.server.requests} == {"HIDDENKEY"}
    assert "HIDDENKEY" not in done.output
