"""What the driver's packages find in place of dkms and update-initramfs."""

import os
import subprocess

import pytest

from gpurig.base import paths

FOLDER = paths.BOOTSTRAP / "driver"
SHOW = """
for index in "${!BUILT_MODULE_NAME[@]}"; do
  echo "$index ${BUILT_MODULE_NAME[index]} ${DEST_MODULE_NAME[index]-} ${DEST_MODULE_LOCATION[index]}"
done
echo "${#DEST_MODULE_LOCATION[@]} ${MAKE[0]-}"
"""


def conf_of(modules, renamed=()):
    return 'MAKE[0]="make modules"\n' + "".join(
        f"BUILT_MODULE_NAME[{index}]={name}\nDEST_MODULE_LOCATION[{index}]=/{name}\n"
        + (f"DEST_MODULE_NAME[{index}]=current-{name}\n" if name in renamed else "")
        for index, name in enumerate(modules)
    )


def read_without_drm(conf):
    script = conf + (FOLDER / "no-drm.sh").read_text() + SHOW
    return subprocess.run(["bash", "-euc", script], capture_output=True, text=True, check=True).stdout.splitlines()


@pytest.mark.parametrize("renamed", [(), ("nvidia-drm",), ("nvidia-uvm",), ("nvidia", "nvidia-drm", "nvidia-uvm")])
@pytest.mark.parametrize("modules", [("nvidia", "nvidia-drm", "nvidia-uvm"), ("nvidia", "nvidia-uvm", "nvidia-drm")])
def test_drm_leaves_no_gap_and_the_others_keep_their_names_and_places(modules, renamed):
    kept = [
        f"{index} {name} {f'current-{name}' if name in renamed else ''} /{name}"
        for index, name in enumerate(("nvidia", "nvidia-uvm"))
    ]
    assert read_without_drm(conf_of(modules, renamed)) == [*kept, "2 make modules NV_EXCLUDE_KERNEL_MODULES=nvidia-drm"]


def test_a_driver_without_drm_is_left_alone():
    assert read_without_drm(conf_of(["nvidia"])) == ["0 nvidia  /nvidia", "1 make modules"]


@pytest.mark.parametrize(("arguments", "reached"), [(["-u"], ""), (["-c", "-k", "6.1"], "-c -k 6.1\n")])
def test_only_the_packages_update_of_the_initramfs_is_dropped(tmp_path, arguments, reached):
    for name, text in (("ours", (FOLDER / "update-initramfs.sh").read_text()), ("real", '#!/bin/sh\necho "$@"\n')):
        (tmp_path / name).mkdir()
        (tmp_path / name / "update-initramfs").write_text(text)
        (tmp_path / name / "update-initramfs").chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}/ours:{tmp_path}/real"}
    done = subprocess.run(["update-initramfs", *arguments], env=environment, capture_output=True, text=True, check=True)
    assert done.stdout == reached
