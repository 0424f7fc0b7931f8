"""The decisions of the machine's half of buckets, and of the sandbox's server. tests/guest runs the real thing."""

import json
import time
from dataclasses import replace
from pathlib import Path

import pytest

from bootstrap.buckets import access, apparmor, cache, rclone, sandbox, uploads
from bootstrap.buckets.mount import BucketError, Mount
from bootstrap.idle import observe, watch
from bootstrap.idle.decide import Look
from gpurig.sandbox import bucket_server, buckets

RUNS = Mount("/mnt/runs", "s3", "runs", "a b", True, "identity", region="eu-west-1")
# What rclone 1.73 printed.
MISSING = "Failed to lsf with 2 errors: last error was: error in ListJSON: directory not found"
DENIED = "error in ListJSON: googleapi: Error 403: no, forbidden"


def test_a_cache_belongs_to_one_destination_and_outlasts_a_new_key():
    others = [{"name": "other"}, {"prefix": "a"}, {"scheme": "gs"}, {"folder": "/srv/runs"}, {"writable": False}]
    others.append({"variables": {"AWS_ENDPOINT_URL": "https://r2.example"}})
    assert len({RUNS.cache, *(replace(RUNS, **fields).cache for fields in others)}) == 7
    assert replace(RUNS, uid=5, access="key", variables={"AWS_SECRET_ACCESS_KEY": "new"}).cache == RUNS.cache


@pytest.mark.parametrize("scheme", ["gs", "s3"])
@pytest.mark.parametrize("kind", ["identity", "key", "anonymous"])
def test_only_a_machine_with_an_identity_looks_for_one_and_none_touches_the_bucket_itself(scheme, kind):
    settings = rclone.settings(replace(RUNS, scheme=scheme, access=kind), Path("key"))
    assert ("env_auth" in settings) == (kind == "identity") and settings["no_check_bucket"] == "true"
    # Without any of these, rclone would look for Google's metadata server too.
    assert scheme == "s3" or len(settings.keys() & {"env_auth", "anonymous", "service_account_file"}) == 1


def test_a_key_is_one_setting_in_a_private_file(tmp_path):
    mount = replace(RUNS, access="key", variables={"AWS_SECRET_ACCESS_KEY": "h1dden\nenv_auth = true"})
    command = [*rclone.configured(mount, tmp_path), *rclone.mount_arguments(mount, 1000, 2)]
    config = tmp_path / "rclone.conf"
    assert "h1dden" not in f"{command}{mount}" and config.stat().st_mode & 0o077 == 0
    assert "h1dden" in config.read_text() and "\nenv_auth" not in config.read_text()


@pytest.mark.parametrize(
    ("kind", "outputs", "message"),
    [
        ("identity", [DENIED] * 20, None),
        ("identity", [DENIED] * 49, "may not read s3://runs/a b"),
        ("identity", [MISSING], "There is no bucket s3://runs."),
        ("anonymous", [DENIED], "AWS_SECRET_ACCESS_KEY to gpurig:secrets"),
        ("key", ["connection refused"] * 2, "could not read"),
    ],
)
def test_only_a_new_grant_is_waited_for(monkeypatch, kind, outputs, message):
    left, clock = list(outputs), [0]
    monkeypatch.setattr(access, "attempt", lambda mount: ("read", left.pop()) if left else None)
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: clock.insert(0, clock[0] + seconds))
    if message:
        with pytest.raises(BucketError, match=f"^buckets./mnt/runs: .*{message}"):
            access.require(replace(RUNS, access=kind), access.GRANT_SECONDS)
    else:
        access.require(RUNS, access.GRANT_SECONDS)
    assert not left


def seconds_until_given_up(sent, tries, size=1):
    progress = uploads.Progress(0)
    for now in range(5000):
        queue = [{"id": 1, "tries": tries(now), "size": size, "uploading": True}]
        if progress.is_hopeless(now, 1, queue, {"file": sent(now)}):
            return now
    return None


def test_flush_waits_for_a_slow_upload_and_gives_up_on_one_that_gets_nowhere():
    assert seconds_until_given_up(sent=lambda now: now, tries=lambda now: 1) is None
    assert seconds_until_given_up(sent=lambda now: 0, tries=lambda now: 7 + now // 3) == 21
    assert seconds_until_given_up(sent=lambda now: 0, tries=lambda now: 7) == 121
    assert seconds_until_given_up(sent=lambda now: now % 10, tries=lambda now: 1) == 130
    assert seconds_until_given_up(sent=lambda now: 0, tries=lambda now: 1, size=30e9) == 1121


def test_after_a_power_cut_the_cache_keeps_only_whole_files_that_wait_for_their_upload(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "DATA", tmp_path)
    monkeypatch.setattr(cache, "NOT_UPLOADED", tmp_path / "aside")
    folder, whole = tmp_path / "cache", {"Size": 4, "Rs": [{"Pos": 0, "Size": 4}], "Dirty": True}
    records = {"closed": whole, "read": whole | {"Dirty": False}, "open": whole | {"Size": 0, "Rs": None}, "torn": None}
    for name, record in records.items():
        watch.write(folder / "vfs/bucket/runs" / name, "data")
        watch.write(folder / "vfsMeta/bucket/runs" / name, json.dumps(record) if record else "")

    def left():
        return sorted(path.name for path in folder.glob("vfs/bucket/runs/*"))

    cache.open_cache(folder, writable=True)
    cache.close_cache(folder)
    cache.open_cache(folder, writable=True)
    assert left() == ["closed", "read"]
    cache.open_cache(folder, writable=True)
    assert left() == ["closed"]
    cache.remove_cache(folder)
    assert sorted(path.name for path in tmp_path.glob("aside/*/runs/*")) == ["closed", "open", "torn"]


@pytest.mark.parametrize("was_cut", [False, True])
def test_an_emptied_file_replaces_its_object_only_after_an_orderly_stop(tmp_path, monkeypatch, was_cut):
    monkeypatch.setattr(cache, "DATA", tmp_path)
    monkeypatch.setattr(cache, "NOT_UPLOADED", tmp_path / "aside")
    cache.open_cache(folder := tmp_path / "cache", writable=True)
    watch.write(folder / "vfs/bucket/runs/latest", "")
    watch.write(folder / "vfsMeta/bucket/runs/latest", json.dumps({"Size": 0, "Rs": None, "Dirty": True}))
    if not was_cut:
        cache.close_cache(folder)
    cache.open_cache(folder, writable=True)
    assert cache.pending_in(cache.records_of(folder)) == (set() if was_cut else {"runs/latest"})


def test_a_read_only_bucket_is_seldom_listed_again():
    assert "--dir-cache-time=1h" in rclone.mount_arguments(replace(RUNS, writable=False), 1000, 1)
    assert "--dir-cache-time=1m" in rclone.mount_arguments(RUNS, 1000, 1)


@pytest.mark.parametrize("endpoint", ["https://H1dden.example:9000/", "h1dden.example"])
def test_rclones_message_is_shown_without_the_services_host(endpoint):
    mount, said = replace(RUNS, variables={"AWS_ENDPOINT_URL": endpoint}), "lookup h1dden.example: no such host"
    assert access.without_endpoint(said, mount) == "lookup AWS_ENDPOINT_URL: no such host"
    assert access.without_endpoint(said, RUNS) == said


def test_apparmor_allows_the_stacks_folders_beside_the_users_own_rules(tmp_path, monkeypatch):
    monkeypatch.setattr(apparmor, "PROFILE", tmp_path / "fusermount3")
    monkeypatch.setenv("PATH", str(tmp_path))
    apparmor.allow(["/data/sets"])
    assert not list(tmp_path.iterdir())
    apparmor.PROFILE.touch()
    watch.write(local := tmp_path / "local/fusermount3", "umount /mine/,")
    apparmor.allow(["/old"])
    apparmor.allow(["/data/sets"])
    rules = [line.partition("  #")[0] for line in local.read_text().splitlines()]
    assert rules == ["umount /mine/,", 'mount fstype=fuse.rclone -> "/data/sets/",', 'umount "/data/sets/",']


def test_what_a_mount_reads_and_computes_does_not_keep_the_machine_running(tmp_path):
    for pid, unit, used in ((1, "init.scope", 1), (7, RUNS.unit, 90000)):
        watch.write(tmp_path / f"proc/{pid}/stat", f"{pid} (a) S 1 7 7 0 -1 0 0 0 0 0 {used} 0 0 0 20 0")
        watch.write(tmp_path / f"proc/{pid}/io", f"read_bytes: {used}\nwrite_bytes: 0")
        watch.write(tmp_path / f"proc/{pid}/cgroup", f"0::/system.slice/{unit}")
    counters = observe.look(tmp_path).counters
    assert counters["disk traffic"] == 1 and counters["busy CPU"] < 1


@pytest.mark.parametrize(("status", "typed", "stops"), [(0, False, True), (1, False, True), (0, True, False)])
def test_idle_stop_waits_for_uploads_and_only_new_work_calls_it_off(
    tmp_path, monkeypatch, capsys, status, typed, stops
):
    watch.write(tmp_path / watch.MEMORY, "")
    watch.write(tmp_path / watch.BUCKETS, f"#!/bin/sh\necho $1 >{tmp_path}/asked; echo Denied. >&2; exit {status}")
    (tmp_path / watch.BUCKETS).chmod(0o755)
    monkeypatch.setattr(watch, "look", lambda root: Look(20, events={"typing": 15} if typed else {}))
    assert watch.uploads_are_seen_to(tmp_path, since=10) == stops
    assert (tmp_path / "asked").read_text() == "flush\n"
    assert ("Denied. They stay in the cache" in capsys.readouterr().out) == bool(status)


def test_the_guest_and_the_sandbox_agree_on_the_servers_address():
    assert (sandbox.ADDRESS, (sandbox.S3_PORT, sandbox.KEY_PORT)) == (buckets.ADDRESS, buckets.PORTS)


@pytest.mark.parametrize(("name", "prefix"), [("..", ""), ("a/b", ""), ("runs", "../../x"), ("runs", "/x")])
def test_the_sandbox_makes_no_folder_outside_its_buckets(tmp_path, name, prefix):
    with pytest.raises(ValueError, match="not a bucket"):
        bucket_server.answer({"name": name, "prefix": prefix, "writable": True}, tmp_path / "buckets", "key", "secret")
    assert not list(tmp_path.iterdir())
