import json

import pytest
import yaml
from support.plans import plan_of, refused_with
from typer.testing import CliRunner

from gpurig.cli.app import app
from gpurig.config.parse import parse_spec
from gpurig.importer import import_paste
from gpurig.importer.aws_values import structures
from gpurig.importer.paste import MAX_BYTES, commands_in, decode
from gpurig.planner import make_plan

CREATE = "gcloud compute instances create"
RUN = "aws ec2 run-instances --region us-east-1"
# In the form of the console's "Equivalent code".
H100 = rf"""{CREATE} trainer \
    --project=lab-1234 \
    --zone=europe-west4-b \
    --machine-type=a3-highgpu-8g \
    --network-interface=network-tier=PREMIUM,nic-type=GVNIC,stack-type=IPV4_ONLY,subnet=default \
    --maintenance-policy=TERMINATE \
    --provisioning-model=STANDARD \
    --service-account=123456789-compute@developer.gserviceaccount.com \
    --scopes=https://www.googleapis.com/auth/devstorage.read_only,https://www.googleapis.com/auth/logging.write \
    --accelerator=count=8,type=nvidia-h100-80gb \
    --tags=http-server,https-server \
    --create-disk=auto-delete=yes,boot=yes,device-name=trainer,image=projects/ml-images/global/images/c0-deeplearning-common-gpu-v20240128-debian-11-py310,mode=rw,size=200,type=projects/lab-1234/zones/europe-west4-b/diskTypes/pd-balanced \
    --no-shielded-secure-boot \
    --shielded-vtpm \
    --shielded-integrity-monitoring \
    --labels=goog-ec-src=vm_add-gcloud \
    --reservation-affinity=any
"""  # noqa: E501
CONSOLE_AWS = """
aws ec2 create-security-group --group-name "launch-wizard-1" --vpc-id "vpc-0123456789abcdef0"
aws ec2 authorize-security-group-ingress --group-id "sg-preview-1" --ip-permissions \
 '{"IpProtocol":"tcp","FromPort":22,"ToPort":22}' '{"IpProtocol":"tcp","FromPort":8888,"ToPort":8888}'
aws ec2 run-instances --image-id "ami-0123456789abcdef0" --instance-type "g6.2xlarge" --key-name "mine" \
 --block-device-mappings '{"DeviceName":"/dev/sda1","Ebs":{"VolumeSize":120,"VolumeType":"gp3","Iops":3000}}' \
 '{"DeviceName":"/dev/sdb","Ebs":{"VolumeSize":300,"VolumeType":"io2"}}' \
 --network-interfaces '{"SubnetId":"subnet-0123abcd","AssociatePublicIpAddress":true,"Groups":["sg-preview-1"]}' \
 --tag-specifications '{"ResourceType":"instance","Tags":[{"Key":"Name","Value":"My Box"},{"Key":"n","Value":"1e3"}]}' \
 --iam-instance-profile '{"Arn":"arn:aws:iam::123456789012:instance-profile/team/trainer"}' \
 --instance-market-options '{"MarketType":"spot"}' --placement '{"AvailabilityZone":"us-west-2b"}' --count "1"
"""


def imported(text):
    return import_paste(text.encode())


def planned(result):
    return make_plan(result.name, parse_spec(yaml.safe_load(result.text)["config"]))


def warning(result, code, path):
    return next(problem.message for problem in result.problems if (problem.code, problem.path) == (code, path))


def test_the_h100_line_plans_to_the_shipped_h100_machine():
    result = imported(H100)
    plan, shipped = planned(result), plan_of(stack="gcp-h100-tensorflow")
    assert plan.machine == shipped.machine
    assert (plan.boot_disk_gb, plan.network.tier) == (shipped.boot_disk_gb, shipped.network.tier) == (200, "PREMIUM")
    assert (plan.vm.nic_type, plan.vm.shielded, plan.vm.reservation) == ("GVNIC", shipped.vm.shielded, None)
    assert plan.vm.service_account == "123456789-compute@developer.gserviceaccount.com"
    assert [scope.rpartition("/")[2] for scope in plan.vm.scopes] == ["devstorage.read_only", "logging.write"]
    assert (plan.vm.network_tags, plan.vm.labels) == (("http-server", "https-server"), {"goog-ec-src": "vm_add-gcloud"})
    assert list(result.not_carried) == ["--create-disk image", "--create-disk device-name"]
    assert "port 80" in warning(result, "insecure", "machine.tags")
    assert "3389" in warning(result, "insecure", "network.subnet")
    assert "an hour" in warning(result, "over-budget", "limits.hourlyCost")


@pytest.mark.parametrize(
    "paste",
    [
        f"{CREATE} a --zone=b --tags=c,d",
        f"$ {CREATE} a \\\r\n>   --zone=b \\  \r\n>   --tags=c,d\r\n",
        "PS C:\\> gcloud.cmd compute instances create a `\n>> --zone=b `\n>> --tags='c,d'",
        f'C:\\>set Z=b\r\n{CREATE} a ^\r\n --zone=%Z% ^\r\n --tags="c,d"',
        f"Here's how:\n```sh\nme@box:~$ {CREATE} a \\\n\n --zone=b \\\n\n --tags=c,\\\n  d\n```\nThat's it.",
        f"{CREATE}\u00a0a \u2013zone=\u201cb\u201d \u2014tags=\u2018c,d\u2019",
        f"{CREATE} a \\ --zone=b\\ --tags=c,d 2>&1 | tee log",
        f"{CREATE} a\n  --zone=b # it's near\n  # --spot\n  --tags=c,d",
        f'export Z="b"; T=c\n# {CREATE} old\nID=$({CREATE} ${{NAME:-a}} --zone="$Z" --tags=${{T}},d)',
        f'$Z = "b"\nRun `{CREATE} a --zone=$Z --tags=c,d` now.',
    ],
)
def test_a_paste_gives_the_words_of_a_clean_line(paste):
    assert commands_in(decode(paste.encode())) == [[*CREATE.split(), "a", "--zone=b", "--tags=c,d"]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_any_usual_encoding_reads_alike(encoding):
    assert decode("gcloud \u2013zone\r\n".encode(encoding)) == "gcloud \u2013zone\n"


def test_a_legacy_code_page_is_refused_and_not_guessed():
    with refused_with("bad-file", "import", "UTF-8"):
        decode("gcloud \u2013zone".encode("cp1252"))


def test_either_flag_style_and_roots_prompt():
    flags = "--zone us-central1-b --machine-type n1-standard-8 --preemptible --accelerator type=nvidia-tesla-t4,count=2"
    flags += " --image-family ubuntu-2204-lts --image-project ubuntu-os-cloud --boot-disk-size 1TB"
    flags += " --local-ssd interface=NVME" * 2
    plan = planned(imported(f"# gcloud --project p beta compute instances create {flags} a"))
    machine = plan.machine
    assert (machine.type, machine.gpu, machine.gpu_count, machine.zone) == ("n1-standard-8", "T4", 2, "us-central1-b")
    assert (machine.os, machine.provisioning) == ("ubuntu-22.04", "spot")
    assert (plan.boot_disk_gb, plan.vm.local_ssds) == (1024, 2)


def test_the_aws_consoles_three_commands():
    result = imported(CONSOLE_AWS)
    plan = planned(result)
    machine = plan.machine
    assert (result.name, machine.type, machine.gpu, machine.zone) == ("my-box", "g6.2xlarge", "L4", "us-west-2b")
    assert (machine.image, machine.provisioning) == ("ami-0123456789abcdef0", "spot")
    assert (plan.boot_disk_gb, plan.data_disk.size_gb, plan.network.subnet) == (120, 300, "subnet-0123abcd")
    assert (plan.vm.instance_profile, plan.vm.labels) == ("trainer", {"n": "1e3"})
    assert '{"n": "1e3"}' in result.text
    assert {"--key-name", "--network-interfaces Groups", "--block-device-mappings (2) Ebs.VolumeType"} <= {
        *result.not_carried
    }
    assert "port 8888." in warning(result, "limitation", "aws ec2 authorize-security-group-ingress")
    assert "debian-12" in warning(result, "not-checked", "machine.os")


def test_shorthand_is_read_as_its_json():
    expected = [{"A": "x y", "B": {"C": "1"}, "D": [{"E": "a,b"}, {"E": ""}], "F": ["g", "h"]}]
    assert structures(["A=x y, B={C=1},D=[{E='a,b'},{E=}],F=g,h"]) == expected
    assert structures([json.dumps(expected)]) == structures([json.dumps(expected).replace('"', '\\"')]) == expected


@pytest.mark.parametrize(
    ("line", "left"),
    [
        (f"{CREATE} a --accelerator=type=nvidia-tesla-k80 --machine-type=n1-highmem-2", "--accelerator"),
        (f"{CREATE} a --accelerator=type=nvidia-tesla-t4 --machine-type=custom-6-20480", "--machine-type"),
        (f"{CREATE} a --machine-type=g2-standard-8 --boot-disk-size=10GB", "--boot-disk-size"),
        (f"{CREATE} a --machine-type=g2-standard-8 --boot-disk-type=pd-standard", "--boot-disk-type"),
        (f"{CREATE} a --machine-type=g2-standard-8 --shielded-secure-boot", "--shielded-secure-boot"),
        (f"{CREATE} a --machine-type=g2-standard-8 --zone=$ZONE", "--zone"),
        (f"{CREATE} a --machine-type=g2-standard-8 --labels=ok=1,Bad=2", "--labels Bad"),
        (f"{CREATE} a --machine-type=g2-standard-8 --no-address --brand-new-flag x", "--brand-new-flag"),
        (f"{CREATE} a --machine-type=e2-medium --image-family=cos-stable --image-project=cos-cloud", "--image-family"),
        (f"{CREATE} a --machine-type=g2-standard-24 --local-ssd=interface=NVME", "--local-ssd"),
        (f"{CREATE} a --machine-type=g2-standard-4 --accelerator=type=nvidia-tesla-t4", "--accelerator type"),
        (f"{CREATE} a --machine-type=g2-standard-4 --network=projects/host/global/networks/n", "--network project"),
        (f"{RUN} --instance-type g5.xlarge --count 2 --count 1", "an earlier --count"),
        (f"{RUN} --instance-type g5.xlarge --block-device-mappings Ebs={{Iops=3000}}", "--block-device-mappings"),
        (f"{RUN} --instance-type p3.2xlarge", "--instance-type"),
        (f"{RUN} --instance-type g5.xlarge --count 4", "--count"),
        (f"{RUN} --instance-type g5.xlarge --block-device-mapping file://disks.json", "--block-device-mappings"),
        (f"{RUN} --instance-type g5.xlarge --placement {'[' * 5000}", "--placement"),
    ],
    ids=lambda value: value[-30:],
)
def test_what_cannot_be_carried_is_listed_and_the_rest_plans(line, left):
    result = imported(line)
    assert left in result.not_carried
    assert f"#   {left}: " in result.text
    assert planned(result).machine.type


@pytest.mark.parametrize(
    "text",
    [
        f"With {CREATE} you don't need the console:\n{CREATE} a --machine-type=g2-standard-4 --zone=us-east1-b",
        f"Run `{CREATE}`:\n{CREATE} a --machine-type=g2-standard-4 --zone=us-east1-b ...",
        f"# {CREATE} a \\\n#   --machine-type=g2-standard-4 \\\n#   --zone=us-east1-b",
        f"export A=1 T=g2-standard-4\nlocal Z=us-east1-b\n{CREATE} a --machine-type=$T --zone=$Z --preemptible=false",
        f"CLOUDSDK_COMPUTE_ZONE=us-east1-b {CREATE} a --machine-type=g2-standard-4",
        f"CLOUDSDK_COMPUTE_ZONE=us-west1-a {CREATE} a --machine-type=g2-standard-4 --zone us-east1-b",
    ],
    ids=range(6),
)
def test_a_command_in_its_surroundings_imports_as_it_does_alone(text):
    assert imported(text) == imported(f"{CREATE} a --machine-type=g2-standard-4 --zone=us-east1-b")


def test_aws_reads_its_own_variables_and_is_not_taken_from_prose():
    text = "export AWS_DEFAULT_REGION=us-west-2 AWS_PROFILE=lab\nUse `aws ec2 run-instances`:\naws ec2 run-instances"
    result = imported(f"{text} --instance-type g5.xlarge")
    assert result == imported("aws ec2 run-instances --instance-type g5.xlarge --region us-west-2 --profile lab")


def test_a_setting_counts_only_before_the_command():
    line = f"{CREATE} a --machine-type=g2-standard-4"
    text = imported(f"gcloud config set project first\n{line}\ngcloud config set project second").text
    assert yaml.safe_load(text)["config"]["gcp:project"] == "first"


def test_a_custom_g2_keeps_its_gpus():
    machine = planned(imported(f"{CREATE} a --machine-type=g2-custom-24-98304")).machine
    assert (machine.type, machine.gpu, machine.gpu_count) == ("g2-standard-24", "L4", 2)


def test_a_range_of_ports_is_named_whole():
    command = "aws ec2 authorize-security-group-ingress"
    result = imported(f"{command} --ip-permissions FromPort=22,ToPort=9000\n{RUN} --instance-type g5.xlarge")
    assert "port 22-9000." in warning(result, "limitation", command)


def test_a_service_account_gets_no_more_than_gclouds_default_scopes():
    scopes = planned(imported(f"{CREATE} a --machine-type=g2-standard-4 --service-account=a@b.com")).vm.scopes
    assert "storage-ro" in scopes
    assert "cloud-platform" not in scopes


@pytest.mark.parametrize(
    "line",
    [
        f"K=hunter2\n{CREATE} a --machine-type=g2-standard-4 --labels=api-key=$K --description hunter2 hunter2"
        " --metadata='startup-script=login a,hunter2=b\nconfig: 1,db=hunter2' --disk=name=hunter2",
        f"{RUN} --instance-type g5.xlarge --user-data 'export K=hunter2' --new hunter2"
        " --tag-specifications 'ResourceType=instance,Tags=[{Key=DB_PASSWORD,Value=hunter2}]'",
    ],
)
def test_no_secret_is_copied_or_shown(line):
    assert "hunter2" not in repr(imported(line))


@pytest.mark.parametrize(
    ("text", "code", "path", "told"),
    [
        ("", "bad-file", "import", "has no `gcloud"),
        (f"{CREATE} a\n --zone='b", "bad-file", "line 2", "quote"),
        (f"{CREATE} a --machine-type=$TYPE", "invalid-value", "--machine-type", r"depends on \$TYPE"),
        (f"{CREATE} a\n{RUN}", "bad-file", "import", "both GCP and AWS"),
        ("x" * (MAX_BYTES + 1), "too-large", "import", "over 1 MB"),
        ("A=xxxxxxxx\n" + "A=$A$A$A$A\n" * 40, "too-large", "import", "expand to over"),
        (CREATE + " a" * 2000, "too-large", "import", "over 1000 words"),
    ],
    ids=range(7),
)
def test_what_cannot_be_read_is_refused(text, code, path, told):
    with refused_with(code, path, told):
        imported(text)


def test_standard_output_is_the_stack_file_and_nothing_is_run(tmp_path):
    line = f"{CREATE} a --machine-type=g2-standard-4 --zone=$(touch {tmp_path}/ran) --quiet"
    done = CliRunner().invoke(app, ["import", "-"], input=line)
    assert done.exit_code == 0
    assert yaml.safe_load(done.stdout)["config"] == {
        "gpurig:machine": {"cloud": "gcp", "gpu": "L4:1", "type": "g2-standard-4"}
    }
    assert "--zone: Not carried over. It depends on a command" in done.stderr
    assert not (tmp_path / "ran").exists()
