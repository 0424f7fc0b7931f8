"""Which system a guest runs."""

import json

import pytest
from support.plans import draft, spec_of

from gpurig.catalog import catalog
from gpurig.cli import deploy
from gpurig.cli.output.report import Report
from gpurig.config import stackfile
from gpurig.config.defaults import guest_system
from gpurig.rehearsal.cloud import stand_in_ami, system_of_ami
from gpurig.sandbox import baked, image
from gpurig.sandbox.guest import Description
from gpurig.sandbox.stack import GuestRequest, guest_of, image_notice

STANDS_IN = [("debian-12", "debian-12"), ("debian-13", "debian-13"), ("ubuntu-24.04", "debian-12")]


def test_the_sandbox_runs_either_debian_and_names_both_for_another_system():
    assert not draft({"cloud": "sandbox", "os": "trixie"}).errors
    [error] = draft({"cloud": "sandbox", "os": "ubuntu-24.04"}).errors
    assert (error.code, error.path, "debian-12, debian-13." in error.fix) == ("unsupported", "machine.os", True)


@pytest.mark.parametrize(("system", "guest"), STANDS_IN)
def test_a_rehearsal_keeps_the_stacks_system_or_says_that_it_cannot(system, guest, capsys, monkeypatch):
    monkeypatch.setattr(deploy.host, "require_linux", lambda: None)
    deploy.checked_target(stackfile.load("gcp-l4-tensorflow", [f"machine.os={system}"]), Report(False), rehearsal=True)
    said = "".join(capsys.readouterr())
    assert f"gcp, {guest}" in said
    assert (f"No guest can run {system}" in said) == (guest != system)


@pytest.mark.parametrize(("system", "guest"), STANDS_IN)
def test_a_stand_in_cloud_knows_the_system_by_the_image(system, guest):
    recipe = catalog().os[system].recipe
    assert guest_system(f"projects/a/global/images/{recipe.gcp_image.split('/')[1]}-v20261201") == guest
    assert system_of_ami(stand_in_ami(recipe.aws_image, "a release")) == guest


def test_an_images_build_is_announced_only_if_there_will_be_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GPURIG_HOME", str(tmp_path))
    monkeypatch.setattr(image, "as_root", lambda command: command)
    monkeypatch.setattr(image, "_build", lambda root, suite, files: root.mkdir())

    def is_announced(**machine):
        return "Building" in image_notice("box", spec_of({"cloud": "sandbox"} | machine).machine)

    assert is_announced()
    image.base_image(image.images_folder(), "debian-12")
    assert not is_announced() and is_announced(os="debian-13")
    baked.folder_of("mine").mkdir(parents=True)
    assert not is_announced(os="debian-13", image="mine")
    guest_of("box").folder.mkdir(parents=True)
    (guest_of("box").folder / "host_key.pub").touch()
    assert not is_announced(os="debian-13")


def test_what_was_stored_without_a_system_is_debian_12_and_stays_as_it_is():
    stored = {"runtime": "nspawn", "port": 22, "user": "gpurig", "public_key": "key", "boot_gb": 25, "mtu": 1500}
    assert Description.model_validate(stored).system == "debian-12"
    asked = {"stack": "a", "backend": "auto", "public_key": "key", "boot_gb": 25, "data_gb": None, "mtu": 1500}
    assert json.loads(GuestRequest(**asked, system="debian-12").as_json()) == asked
