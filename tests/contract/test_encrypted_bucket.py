"""The real rclone, with a mount's settings, against an S3 whose ETags are no MD5s, as under KMS encryption."""

import base64
import hashlib
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from bootstrap.buckets import rclone
from bootstrap.buckets.mount import Mount
from gpurig.sandbox.bucket_server import installed_rclone

pytestmark = pytest.mark.slow


class Encrypting(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def reply(self, status, body=b"", length=0):
        self.send_response(status)
        self.send_header("ETag", f'"{"a" * 32}"')
        self.send_header("Last-Modified", self.date_time_string())
        self.send_header("Content-Length", str(length or len(body)))
        self.end_headers()
        self.wfile.write(body)

    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def do_PUT(self):
        body = self.body()
        self.server.pieces.append(len(body))
        self.reply(200 if self.headers["Content-MD5"] == base64.b64encode(hashlib.md5(body).digest()).decode() else 400)

    def do_POST(self):
        self.body()
        self.reply(200, b"<Result><UploadId>1</UploadId></Result>")

    def do_HEAD(self):
        self.reply(200 if self.server.pieces else 404, length=sum(self.server.pieces))

    def do_DELETE(self):
        self.reply(204)


@pytest.mark.parametrize(("size", "pieces"), [(5, 1), (17 << 20, 2)])
def test_an_upload_succeeds_and_carries_its_own_checksum(tmp_path, size, pieces):
    (file := tmp_path / "file").write_bytes(bytes(size))
    with ThreadingHTTPServer(("127.0.0.1", 0), Encrypting) as server:
        server.pieces = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}"}
        variables |= {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret"}
        mount = Mount("/mnt/runs", "s3", "runs", "", True, "key", variables=variables)
        # As on AWS itself, where TLS takes the place of a signed payload.
        as_aws = ["--s3-provider=AWS", "--s3-use-unsigned-payload=true"]
        start = [installed_rclone(tmp_path), *rclone.configured(mount, tmp_path)[1:], *as_aws]
        command = [*start, "copy", file, rclone.remote(mount), "--retries=1", "--s3-upload-cutoff=5M"]
        done = subprocess.run(command, env={"HOME": str(tmp_path)}, capture_output=True, text=True, timeout=60)
        server.shutdown()
    assert (done.returncode, len(server.pieces)) == (0, pieces), done.stderr
