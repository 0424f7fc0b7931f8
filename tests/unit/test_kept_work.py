"""The user's work in gpurig's folders: what `down` leaves of it on a host, and how two homes are joined."""

import os
import shutil

import pytest
from support.ssh import NOWHERE, replace_ssh

from bootstrap.keep import places, trees
from gpurig.base.paths import BOOTSTRAP
from gpurig.remote import command

REVISION = "0123456789ab"
PROJECT, CODE = "exla-0.12-cuda13/project", f"env-lda2vec-1/src-{REVISION}"
UNTOUCHED = {
    **{f"{PROJECT}/{name}": "ours" for name in ("mix.exs", "mix.exs.gpurig", "mix.lock", "deps/nx/a", "_build/a")},
    f"{CODE}/model.py": "theirs",
    f"{CODE}/.git/HEAD": f"{REVISION}cdef",
    f"{CODE}/model.pyc": "compiled",
}


def write(folder, files, time=None):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        os.utime(folder / name, time and (time, time))


def read(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(params=["installed by this release", "by one that did not save work"])
def down(request, tmp_path, monkeypatch):
    """Takes down an installation that also holds these files. A shell here stands in for ssh."""
    folder, home = tmp_path / "it's ours/stack", tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    replace_ssh(monkeypatch, ["sh", "-c"])

    def take_down(files):
        write(folder, UNTOUCHED | {"state/steps/ready/log": "", "uninstall/undo.sh": ""}, time=1000)
        write(folder, files)
        shutil.copy(BOOTSTRAP / "host/uninstall.sh", folder)
        if request.param == "installed by this release":
            shutil.copy(BOOTSTRAP / "host/rescue.sh", folder / "uninstall")
        status = command.remove(NOWHERE, {"folder": str(folder), "machine_id": ""})
        assert folder.exists() == bool(status)
        return None if status else read(home / "gpurig-work/stack")

    return take_down


def test_down_leaves_nothing_where_nothing_was_done(down, tmp_path):
    assert down({}) == {}
    assert list((tmp_path / "home").iterdir()) == []


def test_down_keeps_notebooks_and_what_was_added_or_edited(down):
    kept = down(
        {"livebook/notebooks/a.livemd": "notes", f"{PROJECT}/lib/mine.ex": "code", f"{CODE}/model.py": "edited"}
    )
    assert kept["livebook/notebooks/a.livemd"] == "notes"
    assert kept["exla-0.12-cuda13/lib/mine.ex"] == "code"
    assert kept["env-lda2vec-1/model.py"] == "edited"
    assert not any("deps/" in name or "_build/" in name for name in kept)


def test_down_never_overwrites_what_an_earlier_one_kept(down):
    for text in ("first", "second", "second"):
        kept = down({f"{PROJECT}/mix.exs": text})
    assert sorted(text for name, text in kept.items() if name.endswith("mix.exs")) == ["first", "second"]


def test_down_removes_nothing_if_the_work_cannot_be_kept(down, tmp_path):
    (tmp_path / "home/gpurig-work").touch()
    assert down({"livebook/notebooks/a.livemd": "notes"}) is None
    assert read(tmp_path / "it's ours/stack/livebook") == {"notebooks/a.livemd": "notes"}


def test_joining_two_homes_keeps_every_version_and_the_newer_in_place(tmp_path):
    boot, disk = tmp_path / "boot", tmp_path / "disk"
    write(disk, {"a/older": "disk", "same": "same", "kind/file": "disk"}, time=1000)
    write(boot, {"a/older": "boot", "a/newer": "boot", "same": "same", "kind": "boot", "only": "boot"}, time=2000)
    write(disk, {"a/newer": "disk"}, time=3000)
    trees.merge(boot, disk, disk / "aside")
    assert not boot.exists()
    assert read(disk) == {
        **{"a/older": "boot", "a/newer": "disk", "same": "same", "kind/file": "disk", "only": "boot"},
        **{"aside/a/older": "disk", "aside/a/newer": "boot", "aside/kind": "boot"},
    }


def test_a_copy_follows_deletions_and_only_what_it_holds_is_cleared(tmp_path):
    home, copy = tmp_path / "home", tmp_path / "copy"
    write(home, {"a/old": "1", "a/kept": "2", "-b": "3"})
    assert trees.mirror(home, trees.survey(home), copy)
    (home / "a/old").unlink()
    copied = trees.survey(home)
    assert trees.mirror(home, copied, copy)
    assert read(copy) == {"a/kept": "2", "-b": "3"}
    write(home, {"a/kept": "changed since", "new": "4"})
    trees.clear(home, copied)
    assert read(home) == {"a/kept": "changed since", "new": "4"}


def test_a_home_that_the_disk_only_links_to_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(places, "DATA", tmp_path / "data")
    write(tmp_path, {"home/ada/file": "", "data/file": ""})
    (tmp_path / "data/home").symlink_to(tmp_path / "home")
    with pytest.raises(places.Stays, match="is a link"):
        places.require_plain(places.Place("home", tmp_path / "home/ada", "home/ada", (0, 0)))
