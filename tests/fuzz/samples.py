"""Good inputs of each kind, for the fuzzer to spoil."""

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f ada@lab"
# What a stack file may name.
FILES = {
    "requirements.txt": "# Pinned\nnumpy==2.1.0 \\\n  --hash=sha256:00\npolars[all]>=1,<2 ; python_version > '3.9'\n",
    "step.sh": "#!/bin/sh\necho done\n",
    "fix.patch": "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n-a\n+b\n",
    "image/Dockerfile": "FROM debian:12\nCOPY . /work\n",
    "image/.dockerignore": "# Large\n**/*.ckpt\n!keep/**\ndata/[a-z]?\n",
    f"image/data/{'a' * 60}/{'a/' * 12}train.py": "",
}
# A stack that reads all of them.
WITH_FILES = """config:
  gpurig:machine: {cloud: gcp, gpu: L4}
  gpurig:software:
    environments: {work: {requirements: requirements.txt}}
    docker: {build: {trainer: {dockerfile: image/Dockerfile, context: image}}}
    builds: {own: {repository: https://example.com/own.git, revision: v1, patches: [fix.patch], into: work}}
  gpurig:steps: {setup: {script: step.sh}}
"""
_SIZES = ["10GB", "30GB", "375GB", "2TB", "70TB", "1MB", "0.5", "999999999TB"]
_BUILD = {"repository": "https://example.com/own.git", "revision": "v1"}
_SERVICE = {"run": ["python", "serve.py"], "port": 8000, "health": "/health", "env": {"API_KEY": {"secure": "v1:a:b"}}}
# By the last name in a key's path.
_BY_KEYS = {
    "boot data scratch memory shmSize": _SIZES,
    "idleStop minutes maxRunDuration verifyTimeout": ["1m", "60m", "2h", "7d", "99999d", "off"],
    "zones gcp:zone aws:region": ["us-central1-a", "us-east4-c", "us-east-1", "us-west-2b", "europe-west4", "xx-y9-z"],
    "gcp:project aws:profile": ["lab-1234"],
    "gpu": ["T4:2", "L4:8", "H100:8", "A100:16", "V100:3", "metal", "24GB+", "80GB+:8", ["L4", "A10G"], "T4, 999GB+"],
    "env secrets": [{"HF_TOKEN": {"secure": "v1:a:b"}}, {"API_KEY": "plain"}, {"LD_PRELOAD": "a\nb"}, ["A=1"], "A=1"],
    "buckets": [
        {"/mnt/in": "gs://lab-data/images", "/data/out": {"url": "s3://lab-runs/a b", "writable": True}},
        {"/mnt/in": "https://lab-data.s3.us-east-1.amazonaws.com/a%20b", "/mnt/all": "gs://lab-data"},
    ],
    "services": [{"llm": _SERVICE}, {"ray": _SERVICE, "web": {"run": "cd app && uvicorn main:app", "port": 8265}}],
    "run": [["vllm", "serve", "--port", 8000], "python serve.py"],
    "port": [8000, 65535],
    "health": ["/health", "v1/models?a=1"],
    "environment workdir": ["vllm", "project", "~/app"],
    "os": ["macos", "macos-10.13", "macos-99", "centos-7", "ubuntu-16.04", "debian-11"],
    "image": ["plain", "accelerator", "deep-learning", "ami-0123456789abcdef0", "debian-cloud/debian-12", "my-base"],
    "type": ["pd-ssd", "hyperdisk-balanced", "gp3", "n1-standard-8", "x9-large", "g9.xlarge"],
    "address jumpHost hosts privateAddress": ["lab", "ada@lab:2222", "[2001:db8::1]:22", "192.0.2.1"],
    "systemType": ["e2-small", "g2-standard-4", "x9-large"],
    "hosts": [["a", "b"], ["a", {"address": "b", "port": 22}]],
    "hostKey sshKeys": [KEY],
    "sshFrom": ["auto", "192.0.2.0/24", "0.0.0.0/0"],
    "url repository addressService pypi conda hex nvidia docker": ["https://example.com/a"],
    "sha256 nvidiaKeyringSha256": ["a" * 64],
    "dockerKey containerToolkitKey": ["A" * 40],
    "caCertificates": ["-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"],
    "python": ["2.7", "3", "3.6", "3.12", "3.99", "4", "latest"],
    "ray driver cuda cudnn pytorch tensorflow jax exla theano": ["0", "1", "99", "999999.0", "1.2.3.4.5.6", "latest"],
    "packages": ["numpy>=2,<3", "polars[all], torch", "a ; os_name == 'posix'"],
    "tools": ["bazel=7.4.1", "cmake >=3.31,<4"],
    "revision": ["v1.6.0-rc1", "a" * 40],
    "labels env args": [{"team": "vision"}, {"A": 1, "b": None}],
    "serviceAccount osLogin email": ["ada@example.com"],
    "subnet": ["default", "subnet-0123abcd", "projects/a/regions/us-east4/subnetworks/b"],
    "reservation name": ["mine", "cr-0123456789abcdef0"],
    "folder": ["~/rig", "/srv/rig"],
    "hourlyCost": [0, "$5", 9999999],
    "environments": [["nlp"], ["lda2vec", "syntaxnet"], ["mactex"], ["jax"], ["verify"]],
    "builds": [{"mine": _BUILD}, {"jax": _BUILD | {"into": "jax"}}],
    "steps": [{"mine": "true"}, {"a": {"run": "true", "after": "b"}, "b": {"run": "true", "after": "a"}}],
    "after into": ["mine", "driver", "verify", "pytorch"],
    "images verifyImage": ["nvidia/cuda:12.9.1-base-ubuntu24.04"],
    "requirements": ["requirements.txt"],
    "patches": ["fix.patch"],
    "context": ["image"],
}
GOOD_VALUES = {}
for _keys, _values in _BY_KEYS.items():
    for _key in _keys.split():
        GOOD_VALUES.setdefault(_key, []).extend(_values)

PASTES = [
    r"""export ZONE="europe-west4-b" NAME=trainer
gcloud config set project lab-1234
gcloud beta compute instances create $NAME --zone=${ZONE:-us-east4-c} --machine-type=a3-highgpu-8g \
    --network-interface=network-tier=PREMIUM,nic-type=GVNIC,subnet=default,no-address \
    --provisioning-model=FLEX_START --max-run-duration=1d2h --accelerator=count=8,type=nvidia-h100-80gb \
    --service-account=1-compute@developer.gserviceaccount.com --scopes=default,storage-rw --tags=http-server \
    --create-disk=auto-delete=yes,boot=yes,image=projects/debian-cloud/global/images/family/debian-12,size=200 \
    --create-disk=size=1TB,type=pd-ssd --shielded-secure-boot --labels=^;^team=vision;n=1 --metadata=ssh-keys=a
gcloud compute firewall-rules create web --allow tcp:8888
""",
    """PS> gcloud.cmd compute instances create "old box" `
>> --custom-cpu 8 --custom-memory 30GB --accelerator type=nvidia-tesla-k80,count=2 --preemptible `
>> --image-family ubuntu-1604-lts --image-project ubuntu-os-cloud --boot-disk-size 50GB --local-ssd interface=NVME `
>> --zone us-central1-a --network projects/other/global/networks/lab --reservation mine
""",
    r"""aws ec2 authorize-security-group-ingress --ip-permissions '{"FromPort":22,"ToPort":8888}'
aws ec2 run-instances --image-id "ami-0123456789abcdef0" --instance-type "g6.2xlarge" --count 1 \
 --block-device-mappings '[{"DeviceName":"/dev/sda1","Ebs":{"VolumeSize":120,"VolumeType":"gp3"}}]' \
 --network-interfaces '{"SubnetId":"subnet-0123abcd","AssociatePublicIpAddress":false,"Groups":["sg-1"]}' \
 --tag-specifications '{"ResourceType":"instance","Tags":[{"Key":"Name","Value":"Box"},{"Key":"n","Value":"1"}]}' \
 --instance-market-options '{"MarketType":"spot"}' --placement '{"AvailabilityZone":"us-west-2b"}'
""",
    """set AWS_REGION=us-east-1
aws --profile lab ec2 run-instances --instance-type p2.xlarge --iam-instance-profile Name=trainer ^
 --image-id resolve:ssm:/aws/service/debian/release/12/latest/amd64 ^
 --block-device-mappings DeviceName=/dev/sdb,Ebs={VolumeSize=300} ^
 --capacity-reservation-specification CapacityReservationTarget={CapacityReservationId=cr-0123456789abcdef0} ^
 --tag-specifications "ResourceType=instance,Tags=[{Key=team,Value=vision}]"
""",
]
PASTE_WORDS = [
    *("$(", "${A:-", "%A%", "<a>", "\\\n", "\u201c", "\u2014", "A=$A$A\n", "gcloud compute ", "aws ec2 ", "\\ud800"),
    *("null", "1e999", "[]", "{}", "--zone", "--labels", "--machine-type", "g2-custom-8-32768", "99999999", "0GB"),
]
LOG_LINES = [
    "2026-01-02T03:04:05.678Z [rank0]: \x1b[32mINFO\x1b[0m step 7 loss=0.1\r",
    "Jan  2 03:04:05 lab kernel: [   12.345678] NVRM: ",
    "build\tRun tests\t2026-01-02T03:04:05Z #5 1.25 (Worker pid=7) trainer-1  | ",
    '{"log": "\\u001b[31merror\\n", "stream": "stderr"}',
    "\x1b]0;title\x07[0;31mKilled",
    "E: the driver failed, no space on device; timeout exceeded",
]
ENV_FILE = "# Tokens\nexport HF_TOKEN=hf_abcdefghijklmnop1234\nNOTE='a b' #\nKEY=\"one\\ntwo\"\nOUT=${HOME:-/tmp}/a\n"
GITIGNORE = "# Built\n/build/\n*.py[cod]\n!keep.pyc\ndocs/**/_out\n**/cache/**\n\\#draft\\ \n[[:alpha:]-]?[!a-c]\n"
GLOB_WORDS = ["**", "**/", "*", "?", "[", "[z-a]", "[[:x:]]", "[!]", "[]-]", "[a-\\]", "[--]", "[a&&b]", "!", "/", "\\"]
