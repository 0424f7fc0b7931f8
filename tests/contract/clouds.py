"""Each cloud as these tests have it: the real provider, and a local server in place of the API."""

import json
import subprocess
import sys

import pulumi
from contract import compute_api, tools
from contract.ec2_api import IMAGE
from contract.names import kind_of, to_pulumi
from contract.tofu import Tofu
from contract.translate import lookup_address, refers_to_a_resource, translate
from support.needs import lacking, need_program

from gpurig.catalog import catalog
from gpurig.clouds.aws.resources import region_of
from gpurig.testing import AwsMocks, GcpMocks


def _ask(mocks, lookup):
    return mocks.call(pulumi.runtime.MockCallArgs(lookup.token, lookup.inputs, ""))


class Cloud:
    def __init__(self, folder, provider, settings, launcher=()):
        self.folder, self._settings, self.applied, self.state = folder, settings, {}, {}
        self.tofu, self._reader = Tofu(folder, provider, launcher), Tofu(folder / "lookups", provider, launcher)

    def translate(self, resources):
        return translate(resources, self._settings)

    def apply(self, resources):
        self.applied, self.state = resources, self.tofu.apply(self.translate(resources))

    def plan(self, resources):
        return self.tofu.plan(self.translate(resources))

    def declare_on_mocks(self, stacks):
        """Returns the resources, and the lookups that were made."""
        resources, lookups = {}, {}
        for stack in stacks:
            resources |= self._run(stack, {}, lookups)
        return resources, lookups

    def declare(self, stacks):
        """The provider's data sources answer the lookups, from the local server.

        Starting a provider is slow. So the mocks guess at each new question, one run of the provider then answers them
        all, and the stacks start again. Only a run that needed no guess counts.
        """
        resources, answers, waiting = {}, {}, list(stacks)
        while waiting:
            asked = {}
            for stack in waiting[:]:
                guessed = {}
                try:
                    declared = self._run(stack, answers, guessed)
                except Exception:  # a wrong guess can lead anywhere
                    if not guessed:
                        raise
                guessed = {address: lookup for address, lookup in guessed.items() if not refers_to_a_resource(lookup)}
                if not guessed:
                    resources |= declared
                    waiting.remove(stack)
                asked |= guessed
            for address, read in self._reader.read(self.translate(asked)).items() if asked else ():
                answers[address] = self._answer(asked[address], read)
        return resources

    def _run(self, stack, answers, guessed):
        mocks = self._mocks(stack)

        def answer(lookup):
            # The scan for a host key is no question to a cloud.
            if lookup.token.startswith("command:"):
                return _ask(mocks, lookup)
            if (address := lookup_address(lookup)) in answers:
                return answers[address]
            guessed[address] = lookup
            try:
                return _ask(mocks, lookup)
            except (KeyError, NotImplementedError):  # the mocks know less than the server
                return {}

        return stack.declare(self.folder / "project", answer)

    def _answer(self, lookup, read):
        return ({}, [("", read)]) if isinstance(read, str) else to_pulumi(read, kind_of(lookup.token)[1])


class Gcp(Cloud):
    """The provider asks Google who it is whatever its endpoints are, so it is configured only with no way out."""

    def __init__(self, folder):
        document = tools.package_file("googleapiclient/discovery_cache/documents/compute.v1.json")
        isolated = [need_program("unshare"), "--map-root-user", "--net"]
        if subprocess.run([*isolated, "true"], check=False).returncode != 0:
            lacking("this user may not make a network namespace")
        self._record = folder / "compute.json"
        self._record.write_text("{}")
        settings = {"access_token": "test"} | {
            f"{api}_custom_endpoint": url for api, url in compute_api.ENDPOINTS.items()
        }
        launcher = [*isolated, sys.executable, "-I", compute_api.__file__, document, self._record]
        super().__init__(folder, "google", settings, launcher)

    def received(self, collection):
        """What the provider sent to the API, by name."""
        stored = json.loads(self._record.read_bytes())
        return {body["name"]: body for path, body in stored.items() if path.split("/")[-2] == collection}

    def add_bucket(self, name, bindings=(), lacks=(), is_uniform=True, **settings):
        settings |= {
            "name": name,
            "id": name,
            "projectNumber": "1",
            "iamConfiguration": {"uniformBucketLevelAccess": {"enabled": is_uniform}},
        }
        bucket = {
            "settings": settings,
            "policy": {"bindings": list(bindings)},
            "lacks": [f"storage.{one}" for one in lacks],
        }
        self._record.write_text(json.dumps(json.loads(self._record.read_bytes()) | {f"b/{name}": bucket}))

    def bindings(self, bucket):
        return json.loads(self._record.read_bytes())[f"b/{bucket}"]["policy"].get("bindings", [])

    def _mocks(self, stack):
        return GcpMocks()


class Aws(Cloud):
    def __init__(self, folder, ec2, regions):
        settings = {"access_key": "test", "secret_key": "test", "skip_metadata_api_check": "true"}
        settings["endpoints"] = [dict.fromkeys(("ec2", "iam", "s3", "ssm", "sts"), ec2.url)]
        super().__init__(folder, "aws", settings)
        self.ec2, self._regions = ec2, sorted(regions)
        self.publish(IMAGE)

    def publish(self, image):
        """Makes this the current image of every system."""
        plain = [system.recipe.aws_image for system in catalog().os.values() if system.recipe]
        with_driver = [known.name for known in catalog().clouds["aws"].driver_images]
        for region in self._regions:
            self.ec2.publish(region, image, filter(None, plain + with_driver))

    def power(self, action, stack):
        vm = stack.part_of(self.state)["vm"]
        self.ec2.call(region_of(vm["availability_zone"]), action, InstanceId_1=vm["id"])

    def _mocks(self, stack):
        """The closer these are to moto, the fewer runs of the provider it takes."""
        made = stack.part_of(self.state)
        volumes, vms = (
            {
                read["id"]: {"availabilityZone": read["availability_zone"], "size": 1, "tags": read["tags"]}
                for name, read in made.items()
                if name.endswith(kind)
            }
            for kind in ("data", "vm")
        )
        return AwsMocks(volumes, vms, regions=self._regions, image=IMAGE)

    def _answer(self, lookup, read):
        answer = super()._answer(lookup, read)
        if lookup.token.endswith(":getRegions"):
            # The program searches every region, and moto is slow to set each one up.
            answer["names"] = [region for region in answer["names"] if region in self._regions]
        return answer
