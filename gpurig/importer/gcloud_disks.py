"""Reads the disks and the image of a gcloud command, which has two ways to specify most of them."""

import re

from gpurig.catalog import catalog
from gpurig.clouds.prices import LOCAL_SSD_GB
from gpurig.config.defaults import brings_driver, system_in
from gpurig.importer.draft import BOOT_DISK_GOES, NAME, Draft

SIZE = r"(?i)[0-9]{1,7}(\.[0-9]{1,3})?([MGT]i?B?)?"
_TYPE = rf"(\S*/diskTypes/)?{NAME}"
_YES, _NO = ("yes", "true", "1"), ("no", "false", "0")
_CONTENTS = ("image", "image-family", "source-snapshot", "source-instant-snapshot")


def read_disks(draft: Draft, disks: list[str], local_ssds: list[str]) -> None:
    boots = [disk for disk in disks if draft.flags.pop(f"{disk} boot", "").lower() in _YES]
    boot = boots[0] if boots else "no flag"
    _size(draft, "disks.boot", "--boot-disk-size", f"{boot} size")
    for flag in ("--boot-disk-type", f"{boot} type"):
        if disk_type := draft.take(flag, _TYPE):
            draft.put("disks.type", disk_type.rpartition("/")[2], flag)
    draft.expect(f"{boot} auto-delete", _YES, BOOT_DISK_GOES)
    draft.expect("--boot-disk-auto-delete", [""], "")
    draft.drop_given(BOOT_DISK_GOES, "--no-boot-disk-auto-delete")
    draft.drop_given("An existing disk is not attached. Copy its files with `gpurig sync`.", "--disk")
    for prefix in ("--", f"{boot} "):
        _image(draft, prefix)

    for disk in disks:
        draft.expect(f"{disk} mode", ["rw"], "Disks are writable.")
        draft.drop_given("gpurig names the disks.", f"{disk} name", f"{disk} device-name")
        if disk != boot:
            _data_disk(draft, disk)
    draft.drop_given("gpurig names the disks.", "--boot-disk-device-name")
    for ssd in local_ssds:
        draft.expect(f"{ssd} interface", ["nvme"], "Local SSDs are NVMe.")
    if local_ssds:
        draft.put("disks.scratch", f"{len(local_ssds) * LOCAL_SSD_GB}GB", "--local-ssd")


def _size(draft: Draft, key: str, *flags: str) -> None:
    for flag in flags:
        if size := draft.take(flag, SIZE):
            draft.put(key, f"{size}GB" if size[-1].isdigit() else size, flag)


def _data_disk(draft: Draft, disk: str) -> None:
    if "disks.data" in draft.values or f"{disk} size" not in draft.flags:
        draft.drop_with_parts(disk, "A stack has one data disk, whose size is disks.data.")
        return
    _size(draft, "disks.data", f"{disk} size")
    draft.drop_given("The data disk starts empty.", *(f"{disk} {part}" for part in _CONTENTS))
    draft.expect(f"{disk} auto-delete", _NO, "The data disk outlives the VM.")
    if disk_type := (draft.take(f"{disk} type", _TYPE) or "").rpartition("/")[2]:
        if "disks.type" not in draft.values:
            draft.put("disks.type", disk_type, f"{disk} type")
        elif disk_type != draft.values["disks.type"]:
            draft.drop(f"{disk} type", "Both disks have the boot disk's type.")


def _image(draft: Draft, prefix: str) -> None:
    path = rf"(?:\S*?projects/({NAME})/global/images/(family/)?)?({NAME})"
    has_project, project = f"{prefix}image-project" in draft.flags, draft.take(f"{prefix}image-project")
    for flag in (f"{prefix}image-family", f"{prefix}image"):
        if not (found := re.fullmatch(path, draft.take(flag, path) or "")):
            continue
        owner, is_family, name = found[1] or project, bool(found[2]) or flag.endswith("family"), found[3]
        if has_project and not owner:
            draft.drop(flag, "Its project is not known.")
        elif is_family:
            _put_image(draft, flag, f"{owner}/{name}" if owner else f"family/{name}", owner or "")
        else:
            _put_image(draft, flag, f"projects/{owner}/global/images/{name}" if owner else name, owner or "")


def _put_image(draft: Draft, flag: str, image: str, owner: str) -> None:
    systems, named = catalog().os, system_in(image)
    recipe = systems[named].recipe if named else None
    if recipe and recipe.gcp_image == image:
        draft.put("machine.os", named, flag)
    elif recipe:
        draft.put("machine.image", image, flag)
    elif brings_driver(image):
        draft.put("machine.image", "deep-learning")
        draft.drop(flag, "gpurig cannot install on this image's system, so Google's deep-learning image is used.")
    elif named or owner.endswith("-cloud"):
        successor = systems[named].successor if named else None
        draft.put("machine.os", successor if successor and systems[successor].recipe else None)
        draft.drop(flag, f"gpurig cannot install on {named or 'this system'}, so another system's plain image is used.")
    else:
        draft.put("machine.image", image, flag)
