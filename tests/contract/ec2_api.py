"""moto, behind a proxy that records each EC2 request and holds its enum values to AWS's own model of the API."""

import gzip
import http.client
import json
import subprocess
import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from contract import tools

IMAGE, NEWER_IMAGE = "ami-0123456789abcdef0", "ami-0123456789abcdef1"
_PASSED_ON = ("Content-Type", "x-amz-bucket-region")
_IMAGE = {"public": True, "architecture": "x86_64", "virtualization_type": "hvm", "root_device_type": "ebs"}


@cache
def _model():
    return json.loads(gzip.decompress(tools.package_file("botocore/data/ec2/*/service-2.json.gz").read_bytes()))


def _shape_of(action, parameter):
    """Of a parameter such as `BlockDeviceMapping.1.Ebs.VolumeType`. None where the model does not have it."""
    shapes = _model()["shapes"]
    shape = shapes[_model()["operations"][action]["input"]["shape"]]
    for step in parameter.split("."):
        if step.isdigit():
            member = shape.get("member")
        else:
            members = shape.get("members", {}).items()
            named = {m.get("queryName", m.get("locationName", name)).lower(): m for name, m in members}
            member = named.get(step.lower())
        if member is None:
            return None
        shape = shapes[member["shape"]]
    return shape


def faults(request):
    """moto takes any value for most enums."""
    for parameter, value in request.items():
        if parameter in ("Action", "Version"):
            continue
        shape = _shape_of(request["Action"], parameter)
        if shape is None:
            yield f"{parameter} is not in the model of {request['Action']}"
        elif value not in shape.get("enum", [value]):
            yield f"{parameter}: {value!r} is not one of {', '.join(shape['enum'][:12])}"


def _error(status, code, message):
    errors = f"<Errors><Error><Code>{code}</Code><Message>{escape(message)}</Message></Error></Errors>"
    return status, {"Content-Type": "text/xml"}, f"<Response>{errors}<RequestID>0</RequestID></Response>".encode()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, headers, answer = self.server.answer(dict(self.headers), body, self.command, self.path)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer)

    # S3's.
    do_GET = do_HEAD = do_POST

    def log_message(self, *arguments):
        pass


class Ec2(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, moto):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self._moto = f"http://127.0.0.1:{self.server_port}", moto
        self.moto_port = int(moto.stdout.readline())
        # By name, the status with which S3 refuses every request about a bucket.
        self.refusing_buckets = {}
        self.requests, self.is_sold_out = [], False
        # moto's own tables are not safe to use from several threads.
        self._one_at_a_time = threading.Lock()

    def answer(self, headers, body, verb="POST", path="/"):
        if status := self.refusing_buckets.get(path.strip("/")):
            return status, {"x-amz-bucket-region": "eu-west-1"}, b""
        if "/ec2/aws4_request" in headers.get("Authorization", ""):
            request = dict(parse_qsl(body.decode(), keep_blank_values=True))
            self.requests.append(request)
            if found := list(faults(request)):
                return _error(400, "InvalidParameterValue", "; ".join(found))
            if self.is_sold_out and request["Action"] == "RunInstances":
                wanted = f"{request['InstanceType']} capacity in the Availability Zone you requested"
                return _error(500, "InsufficientInstanceCapacity", f"We currently do not have sufficient {wanted}.")
        with self._one_at_a_time:
            moto = http.client.HTTPConnection("127.0.0.1", self.moto_port)
            try:
                moto.request(verb, path, body, headers)
                answer = moto.getresponse()
                kept = {name: value for name in _PASSED_ON if (value := answer.getheader(name))}
                return answer.status, {"Content-Type": "text/xml"} | kept, answer.read()
            finally:
                moto.close()

    def call(self, region, action, service="ec2", **parameters):
        """What someone does outside the stack. Dots in a parameter's name are written as underscores."""
        version = {"ec2": "2016-11-15", "iam": "2010-05-08", "sts": "2011-06-15"}[service]
        body = urlencode(
            {"Action": action, "Version": version} | {k.replace("_", "."): v for k, v in parameters.items()}
        )
        # moto reads the region and the service from the signature, which it does not check.
        signature = f"AWS4-HMAC-SHA256 Credential=test/20260101/{region}/{service}/aws4_request, Signature=0"
        headers = {"Authorization": signature, "Content-Type": "application/x-www-form-urlencoded"}
        status, _, answer = self.answer(headers, body.encode())
        assert status == 200, answer
        return ElementTree.fromstring(answer)

    def add_bucket(self, name, *keys):
        signature = "AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/s3/aws4_request, Signature=0"
        for path, body in ((f"/{name}", b""), *((f"/{name}/{key}", b"content") for key in keys)):
            status, _, answer = self.answer({"Authorization": signature}, body, "PUT", path)
            assert status == 200, answer

    def publish(self, region, image, parameters):
        print(region, image, *parameters, file=self._moto.stdin, flush=True)
        assert self._moto.stdout.readline() == "written\n"

    def sent(self, action):
        return [request for request in self.requests if request["Action"] == action]


@contextmanager
def serving(folder):
    images = [_IMAGE | {"ami_id": image, "name": image} for image in (IMAGE, NEWER_IMAGE)]
    (folder / "images.json").write_text(json.dumps(images))
    environment = {"MOTO_AMIS_PATH": str(folder / "images.json"), "AWS_EC2_METADATA_DISABLED": "true"}
    for check in ("EC2_ENABLE_INSTANCE_TYPE", "ENABLE_AMI", "ENABLE_KEYPAIR"):
        environment[f"MOTO_{check}_VALIDATION"] = "true"
    script = Path(__file__).with_name("moto_main.py")
    command = [tools.virtualenv() / "bin" / "python", "-I", script]
    with (
        subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as moto,
        Ec2(moto) as proxy,
    ):
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
