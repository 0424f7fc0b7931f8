"""The benchmark's bookkeeping and its cache. Nothing here is timed."""

import functools
import http.client
import socket
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from benchmarks.speed import samples
from benchmarks.speed.cache import Cache
from benchmarks.speed.report import Report
from benchmarks.speed.samples import Job, Sample
from gpurig.base.problems import Refused


def installs(tool, *seconds, **more):
    return [
        Sample(job=Job("install", tool, "shaped", run), values={"seconds": [one], "cpu": [1], "megabytes": [1]}, **more)
        for run, one in enumerate(seconds, 1)
    ]


def first_row(*taken):
    report = Report([sample for some in taken for sample in some])
    return report.text().splitlines()[2].split(" | ")[2], report.has_missed


def test_the_ratio_is_of_medians_against_the_faster_peer():
    ours, slow = installs("gpurig", 60, 10, 500), installs("pyinfra", 200, 200, 200)
    assert first_row(ours, slow, installs("ansible", 100, 100, 1)) == ("0.60", False)
    assert first_row(ours, slow, installs("ansible", 80, 80, 80)) == ("0.75, **above the target**", True)


def test_partial_data_says_that_it_is():
    ours, peer = installs("gpurig", 50, 50, 50), installs("pyinfra", 100, 100, 100)
    assert first_row(ours, peer) == ("not measured", False)
    assert first_row(ours, peer, installs("ansible", 200)) == ("0.50 (from 1 of 3 runs)", False)


def test_one_connection_misses_the_target():
    values = {"with": [1] * 3, "without": [1] * 3}
    reports = [Report([Sample(job=Job("noop"), values=values | {"connections": [count]})]) for count in (0, 1)]
    assert [report.text() and report.has_missed for report in reports] == [False, True]


def test_a_cold_sample_is_not_counted_and_a_damaged_file_is_refused(tmp_path):
    file, [warm] = tmp_path / "results", installs("gpurig", 1)
    for sample in (*installs("gpurig", 9, misses=1), warm):
        samples.append(file, sample)
    assert samples.read(file) == [warm]
    file.write_text(file.read_text()[:-9])
    with pytest.raises(Refused, match="no sample"):
        samples.read(file)


def test_every_install_is_scheduled_once_and_the_shaped_ones_first():
    jobs = [job for job in samples.schedule(3) if job.measure == "install"]
    assert [job.link for job in jobs] == ["shaped"] * 12 + ["unshaped"] * 12
    assert len(set(jobs)) == 24


def test_the_cache_asks_once_and_keeps_what_it_got(tmp_path):
    (tmp_path / "package").write_text("first")
    origin = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=origin.handle_request).start()
    with origin, Cache(tmp_path / "cache", socket.create_server(("127.0.0.1", 0))) as cache:
        client, url = (
            http.client.HTTPConnection(*cache.socket.getsockname(), timeout=30),
            f"http://127.0.0.1:{origin.server_port}/package",
        )

        def get(headers):
            client.request("GET", url, headers=headers)
            response = client.getresponse()
            return response.status, response.read(), response.headers["Last-Modified"]

        *first, modified = get({})
        (tmp_path / "package").write_text("second")
        assert first == [200, b"first"]
        assert get({"If-Modified-Since": modified})[:2] == (304, b"")
        assert get({})[:2] == (200, b"first")
        assert cache.misses == [url]
        client.close()
        cache.shutdown()
