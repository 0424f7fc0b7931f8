"""With the real rsync, and a shell on this machine in place of ssh."""

import os
import random
import subprocess
from pathlib import Path
from unittest import mock

import pytest
from support.needs import need_program, need_rsync
from support.plans import refused_with
from support.ssh import NOWHERE, replace_ssh

from gpurig.cli.output.report import Report
from gpurig.cli.sync import SyncRequest, find_ends, transfer
from gpurig.machine.sync import local
from gpurig.machine.sync.choose import Listing, Walk
from gpurig.machine.sync.local import LocalFolder
from gpurig.machine.sync.remote import RemotePath, shell
from gpurig.remote.ssh import Connection

ODD = [
    "#hash",
    ";semi",
    "-dash",
    "a b",
    "it's",
    'q"q',
    "$(touch ran)",
    "50%",
    "new\nline",
    "é",
    "b\\s",
    "st*r[1]",
    "a -> b",
]


def plant(folder, files):
    for name, text in (files if isinstance(files, dict) else dict.fromkeys(files, "x")).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def chosen(folder):
    here = LocalFolder(folder)
    choice = Walk(here.list, lambda folders: [Listing() for _ in folders], here.repository()).choose()
    return sorted("/".join(path) for path in choice.copy if path not in choice.folders)


def git(folder, *arguments):
    return subprocess.run([need_program("git"), "-C", folder, *arguments], capture_output=True, text=True).stdout


class Sides:
    def __init__(self, folder):
        self.here, self.home = folder / "a $(b) 'c' %d", folder / "machine"
        self.there = self.home / self.here.name
        self.here.mkdir()
        self.home.mkdir()

    def sync(self, *paths, greeting="", **options):
        connect = ["env", f"HOME={self.home}", "sh", "-c", f'printf "{greeting}"; cd && exec sh -c "$*"', "ssh"]
        request, report = SyncRequest(*paths, **{"yes": True} | options), Report(False)
        with pytest.MonkeyPatch.context() as monkeypatch:
            replace_ssh(monkeypatch, connect)
            with shell(Connection(NOWHERE)) as machine:
                transfer(request, find_ends(request, machine, "~"), report)
        self.problems = report.problems
        return report.fields


@pytest.fixture
def sides(tmp_path, monkeypatch):
    need_rsync()
    sides = Sides(tmp_path)
    monkeypatch.chdir(sides.here)
    return sides


@pytest.fixture(autouse=True)
def no_git_config(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    monkeypatch.setenv("GPURIG_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)


@pytest.mark.parametrize("rounds", [3, pytest.param(600, marks=pytest.mark.slow)])
def test_random_rules_choose_what_git_does(tmp_path, rounds):
    chance, folders = random.Random(1), ["", "a/", "b/", "a/b/", "a/a/", "a/b/c.d/"]
    plant(tmp_path, [folder + name for folder in folders for name in ("x.py", "c", "#1", "y ", "!z")])
    git(tmp_path, "init")
    names = ["a", "b", "c", "*", "**", "*.py", "?", "[a-b]", "[^a]*", "\\#1", "y\\ ", "\\!z", "*[[:digit:]]", "c.d"]

    def rule():
        body = "/".join(chance.choices(names, k=chance.choice([1, 1, 2, 3])))
        return chance.choice(["", "", "!", "/", "!/", "#"]) + body + chance.choice(["", "", "/", "  ", "\r"])

    for _ in range(rounds):
        rules = {f"{folder}.gitignore": "\n".join(rule() for _ in range(3)) + "\n" for folder in folders[:4]}
        plant(tmp_path, rules)
        listed = git(tmp_path, "ls-files", "-z", "--others", "--exclude-standard")
        assert chosen(tmp_path) == sorted(listed.split("\0")[:-1]), rules


def test_a_subfolder_follows_its_repository_unless_that_ignores_it_whole(tmp_path):
    git(tmp_path, "init")
    plant(tmp_path, {".gitignore": "*.pt\n/src/cache\nruns\n", ".git/info/exclude": "notes"})
    plant(tmp_path, ["src/a.py", "src/a.pt", "src/notes", "src/cache/kept", "src/cache/other", "runs/1.pt"])
    git(tmp_path, "add", "--force", "src/cache/kept")
    assert chosen(tmp_path / "src") == ["a.py", "cache/kept"]
    assert chosen(tmp_path / "runs") == ["1.pt"]


@pytest.mark.more
def test_odd_names_go_there_and_back_past_a_greeting(sides):
    plant(sides.here, [*ODD, "#dir/in"])
    (sides.here / "link").symlink_to("a b")
    names = files_in(sides.here)
    sides.here.chmod(0o777)
    assert sorted(sides.sync(dry_run=True)["copied"]) == names
    assert files_in(sides.home) == []
    assert sorted(sides.sync(greeting="Welcome")["copied"]) == files_in(sides.there) == names
    assert sides.there.stat().st_mode != sides.here.stat().st_mode
    assert sorted(sides.sync(sides.here.name, "back", pull=True)["copied"]) == files_in(sides.here / "back") == names
    plant(sides.there, dict.fromkeys(ODD, "edited"))
    assert sorted(sides.sync(sides.here.name, "back", pull=True)["copied"]) == sorted(ODD)
    plant(sides.here / "back", dict.fromkeys(ODD, "edited again"))
    assert sorted(sides.sync("back", sides.here.name)["copied"]) == sorted(ODD)


@pytest.mark.more
def test_deleting_is_asked_for_and_spares_what_either_side_ignores(sides, monkeypatch):
    plant(sides.here, {".gitignore": "*.pt\n", "a": "x", "local.pt": "x"})
    plant(sides.there, {"old/.gitignore": "*.log\n"})
    plant(sides.there, ["old/a.log", "old/b.pt", "gone/new\nline", ".git/HEAD"])
    before = files_in(sides.there)
    monkeypatch.setattr("typer.confirm", lambda *_, **__: False)
    with refused_with("cancelled", "--delete"):
        sides.sync(delete=True, overwrite=True, yes=False)
    assert files_in(sides.there) == before
    assert sides.sync()["deleted"] == []
    assert sides.sync(delete=True, overwrite=True, no_ignore=True)["deleted"] == ["gone/new\nline", "old/.gitignore"]
    assert files_in(sides.there) == [".git/HEAD", ".gitignore", "a", "local.pt", "old/a.log", "old/b.pt"]
    assert not (sides.there / "gone").exists()
    with refused_with("data-loss", str(sides.home), "a home"):
        sides.sync(".", "~", delete=True)


@pytest.mark.more
def test_a_pull_follows_both_sides_rules_and_keeps_a_file_that_differs(sides):
    plant(sides.here, {".gitignore": ".env\n", ".env": "mine", "a.py": "newer"})
    plant(sides.there, {"out/.gitignore": "*\n!*.csv\n", "out/1.csv": "x", "out/1.pt": "x", ".env": "x", "a.py": "old"})
    os.utime(sides.there / "a.py", (1, 1))
    done = sides.sync(pull=True)
    assert (done["copied"], done["kept"]) == (["out/1.csv"], ["a.py"])
    assert done["ignored"] == [".env", "out/.gitignore", "out/1.pt"]
    assert sides.sync(f"{sides.there}/a.py", pull=True, overwrite=True)["copied"] == ["a.py"]
    assert (sides.here / "a.py").read_text() == "old"


@pytest.mark.more
def test_a_file_never_makes_way_for_a_folder(sides):
    plant(sides.here, ["data/a"])
    plant(sides.there, ["data"])
    with refused_with("conflict", str(sides.there), ": data"):
        sides.sync()
    with refused_with("not-found", None, "missing"):
        sides.sync("missing", pull=True)


class Direction:
    """The same story for a push and a pull."""

    def __init__(self, sides, pull):
        self.sides, self.pull = sides, pull
        self.source, self.destination = (sides.there, sides.here) if pull else (sides.here, sides.there)

    def sync(self, **options):
        return self.sides.sync(pull=self.pull, **options)

    def held(self):
        return {name: (self.destination / name).read_text() for name in files_in(self.destination)}

    def told(self):
        return [(problem.severity, problem.code) for problem in self.sides.problems]


@pytest.fixture(params=["push", "pull"])
def way(sides, request):
    return Direction(sides, request.param == "pull")


def test_an_edit_at_the_destination_survives_a_later_one_at_the_source(way):
    plant(way.source, dict.fromkeys(("both", "theirs", "mine"), "v1"))
    way.sync()
    plant(way.destination, {"both": "their edit", "theirs": "their edit"})
    for name in ("both", "theirs"):
        os.utime(way.destination / name, (1, 1))
    plant(way.source, {"both": "my edit", "mine": "my edit"})
    for options in ({"dry_run": True}, {}):
        done = way.sync(**options)
        assert (done["copied"], done["kept"]) == (["mine"], ["both", "theirs"])
        assert way.told() == [("warning", "conflict"), ("error", "conflict")]
    assert way.sync()["conflicts"] == ["both"]
    assert way.held() == {"both": "their edit", "theirs": "their edit", "mine": "my edit"}
    assert way.sync(overwrite=True)["copied"] == ["both", "theirs"]
    assert way.held() == {"both": "my edit", "theirs": "v1", "mine": "my edit"}


def test_an_edit_is_known_by_its_content_whatever_its_size_and_time(way):
    plant(way.source, {"a": "v1"})
    os.utime(way.source / "a", (1, 1))
    way.sync()
    plant(way.destination, {"a": "v2"})
    os.utime(way.destination / "a", (1, 1))
    plant(way.source, {"a": "v3"})
    assert (way.sync()["kept"], way.held()) == (["a"], {"a": "v2"})


def test_settled_files_are_not_read_again_until_one_side_changes(way, monkeypatch):
    monkeypatch.setattr(local, "_TICK_SECONDS", -1)
    plant(way.source, ["a", "b"])
    way.sync()
    way.sync()
    read, digest = [], local._digest
    monkeypatch.setattr(local, "_digest", lambda file: read.append(file.name) or digest(file))
    plant(way.source, {"b": "edited"})
    assert (way.sync()["copied"], read) == (["b"], ["b"])


def test_an_older_version_replaces_what_was_synced_and_a_lost_file_comes_back(way):
    plant(way.source, {"a": "v2", "b": "v1"})
    way.sync()
    plant(way.source, {"a": "v1"})
    os.utime(way.source / "a", (1, 1))
    (way.destination / "b").unlink()
    assert (way.sync()["copied"], way.held(), way.told()) == (["a", "b"], {"a": "v1", "b": "v1"}, [])


@pytest.mark.parametrize("record", [None, "", '{"format": 1, "files": 3}'])
def test_with_no_record_only_equal_files_count_as_synced(way, tmp_path, record):
    if record is not None:
        plant(way.source, ["equal"])
        way.sync()
        [file] = (tmp_path / "state/sync").iterdir()
        file.write_text(record)
    plant(way.destination, {"equal": "x", "differs": "theirs"})
    os.utime(way.destination / "differs", (1, 1))
    plant(way.source, {"equal": "x", "differs": "mine"})
    assert way.sync()["kept"] == ["differs"]
    plant(way.source, {"equal": "edited"})
    way.sync()
    assert way.held() == {"equal": "edited", "differs": "theirs"}


def test_delete_takes_only_what_sync_left_there(way):
    plant(way.source, ["stays", "old/untouched", "old/edited"])
    way.sync()
    plant(way.destination, {"old/edited": "edit", "result": "made there"})
    for name in ("untouched", "edited"):
        (way.source / "old" / name).unlink()
    done = way.sync(delete=True)
    assert (done["deleted"], done["kept"]) == (["old/untouched"], ["old/edited", "result"])
    assert way.held() == {"stays": "x", "old/edited": "edit", "result": "made there"}


def test_a_link_that_was_changed_at_the_destination_stays(way):
    way.source.mkdir(exist_ok=True)
    for name in ("theirs", "mine"):
        (way.source / name).symlink_to("first")
    way.sync()
    for link in (way.destination / "theirs", way.source / "mine"):
        link.unlink()
        link.symlink_to("second")
    done = way.sync()
    assert (done["copied"], done["kept"]) == (["mine"], ["theirs"])


def test_a_second_folder_of_the_same_name_replaces_and_deletes_nothing_of_the_first(sides, tmp_path):
    plant(sides.here, {"train.py": "first", "only": "first"})
    os.utime(sides.here / "train.py", (1, 1))
    sides.sync()
    plant(other := tmp_path / "b" / sides.here.name, {"train.py": "second"})
    assert sides.sync(str(other), delete=True)["kept"] == ["only", "train.py"]
    assert [(sides.there / name).read_text() for name in files_in(sides.there)] == ["first", "first"]


def test_a_file_a_subfolder_and_a_pull_share_the_folders_record(sides):
    plant(sides.here, ["src/a"])
    inner = f"{sides.there}/src"
    for size, paths in enumerate([(), ("src", inner), ("src/a", inner), ()], 2):
        plant(sides.here, {"src/a": "x" * size})
        assert len(sides.sync(*paths)["copied"]) == 1
    plant(sides.there, {"src/a": "from the machine"})
    assert sides.sync(pull=True)["copied"] == ["src/a"]
    plant(sides.here, {"src/a": "and on from here"})
    assert sides.sync()["copied"] == ["src/a"]


KEY = "-----BEGIN " + "PRIVATE KEY-----"
BY_NAME = [".env", "app/.env.local", ".ssh/config", "id_ed25519", "service-account.json", "tls/a.pem", ".venv/bin/x"]
HARMLESS = [".env.example", "id_ed25519.pub", "env/config.py", "keys.py"]


def test_credentials_and_environments_are_neither_copied_nor_deleted(way):
    plant(way.source, [*BY_NAME, *HARMLESS, "py312/pyvenv.cfg", "conda/conda-meta/history"])
    theirs = [".netrc", "built/pyvenv.cfg", "built/bin/python"]
    plant(way.destination, theirs)
    done = way.sync(no_ignore=True, delete=True, overwrite=True)
    assert files_in(way.destination) == sorted(HARMLESS + theirs)
    assert {".env", ".ssh", "py312", "conda"} <= set(done["private"])


def test_a_key_under_any_name_stays_here(sides):
    plant(sides.here, {"lab-3f2a.json": f'{{\n  "private_key": "{KEY}\\n"}}', "deploy": KEY, "notes.txt": f"See {KEY}"})
    assert sides.sync()["copied"] == ["notes.txt"]


def test_what_is_named_is_copied(sides):
    plant(sides.here, [*BY_NAME, ".ssh/id_rsa", "py312/pyvenv.cfg"])
    plant(sides.here, {".gitignore": ".env\n", "py312/.gitignore": "*\n"})
    sides.sync(include=(".env", "py312"))
    assert files_in(sides.there) == [".env", ".gitignore", "py312/.gitignore", "py312/pyvenv.cfg"]
    assert sides.sync("id_ed25519")["copied"] == ["id_ed25519"]
    assert sides.sync(".ssh", "keys")["copied"] == ["config", "id_rsa"]


def test_a_project_that_is_its_own_environment_keeps_its_credentials(sides):
    """As after `python -m venv .`"""
    copied = ["lib/certifi/cacert.pem", "pyvenv.cfg", "train.py"]
    plant(sides.here, [*BY_NAME, *copied])
    sides.sync()
    assert files_in(sides.there) == copied


def test_an_empty_source_deletes_nothing(way):
    plant(way.source, ["folder/a"])
    way.sync()
    (way.source / "folder/a").rename(way.source / ".env")
    with refused_with("data-loss", str(way.source)):
        way.sync(delete=True, overwrite=True)
    assert way.held() == {"folder/a": "x"}


class Machine:
    """Has every folder, and runs nothing."""

    def look(self, typed):
        return RemotePath({"/link": "/data", "/scratch": "/nvme/0"}.get(typed, typed), "folder", "/users/me")


WHOLE = """/ /data /link /scratch /data/home /data/home/me /data/.gpurig /data/.gpurig/jobs/1 /home/other /root /users
    /users/me/.ssh /users/me/.gpurig/a /etc /etc/ssh /usr/local /usr/local/bin /var/lib /opt /opt/gpurig/jax /tmp"""


@pytest.mark.parametrize("folder", WHOLE.split())
def test_delete_is_refused_for_a_disk_a_home_or_a_system_folder(folder):
    with refused_with("data-loss", Machine().look(folder).path):
        find_ends(SyncRequest(".", folder, delete=True), Machine(), "/data")
    find_ends(SyncRequest(".", folder), Machine(), "/data")


def test_delete_is_refused_for_a_system_folder_here_and_allowed_for_a_project():
    with refused_with("data-loss", "/usr"):
        find_ends(SyncRequest("/data/app", "/usr", pull=True, delete=True), Machine(), "/data")
    for folder in ("/data/app", "/data/home/me/app", "/users/me/app", "/opt/app", "/usr/src/app", "/workspace"):
        find_ends(SyncRequest(".", folder, delete=True), Machine(), "/data")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "latin-1"])
def test_a_gitignore_that_is_not_utf_8_is_refused_on_either_side(sides, encoding):
    plant(sides.here, {"a.pt": "x"})
    plant(sides.there, {"b.pt": "x"})
    for folder in (sides.here, sides.there):
        (folder / ".gitignore").write_bytes("*.pt\ncaf\xe9\n".encode(encoding))
    with refused_with("bad-file", ".gitignore"):
        sides.sync()
    (sides.here / ".gitignore").write_bytes("*.pt\n".encode("utf-8-sig"))
    with refused_with("bad-file", ".gitignore on the machine"):
        sides.sync(pull=True)
    assert sides.sync(overwrite=True)["copied"] == [".gitignore"]


def test_an_unchanged_folder_takes_no_rsync_and_a_new_mode_or_folder_still_arrives(sides, monkeypatch):
    monkeypatch.setattr(local, "_TICK_SECONDS", -1)
    plant(sides.here, ["tools/run.sh", *ODD])
    sides.sync()
    for change, name in ((lambda path: path.chmod(0o710), "tools"), (Path.mkdir, "empty")):
        change(sides.here / name)
        sides.sync()
        assert (sides.there / name).stat().st_mode == (sides.here / name).stat().st_mode
    (sides.here / "tools/run.sh").chmod(0o700)
    sides.sync()
    assert os.access(sides.there / "tools/run.sh", os.X_OK)
    with mock.patch.object(subprocess, "Popen", wraps=subprocess.Popen) as started:
        sides.sync()
    assert [call.args[0][0] for call in started.call_args_list if call.args[0][0] != "git"] == ["env"]
    (sides.there / "tools/run.sh").chmod(0o600)
    sides.sync()
    assert os.access(sides.there / "tools/run.sh", os.X_OK)
