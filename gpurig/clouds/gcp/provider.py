"""Pulumi's GCP provider, as the engine sees it. Methods import what only some commands need."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gpurig.base.names import NODE_MARK, alternate_name, node_name
from gpurig.base.secret import reveal_secrets
from gpurig.clouds.api_calls import Settings
from gpurig.clouds.gcp.identity import HOW_TO_GRANT, account_id, account_resource_id, member_resource_id
from gpurig.clouds.gcp.resources import (
    ACCOUNT,
    BUCKET_MEMBER,
    GCP_COLLECTIONS,
    NODES_TAG,
    TYPES,
    gcp_id,
    gcp_setting,
    marks_in,
    owner_in,
    shared_rule_names,
)
from gpurig.clouds.provider import NAME_TAKEN, ErrorPatterns, Provider, RecordedVm, Resource, Search
from gpurig.plan.facts import Facts
from gpurig.plan.gke import CLUSTER, cluster_name

if TYPE_CHECKING:
    from gpurig.clouds.gcp.client import Google
    from gpurig.clouds.inventory import Item, Records
    from gpurig.clouds.quota import Reader

_SETTINGS_TO_NOTE = (
    *("impersonateServiceAccount", "impersonateServiceAccountDelegates", "billingProject", "userProjectOverride"),
    *("universeDomain", "computeCustomEndpoint", "containerCustomEndpoint", "iamCredentialsCustomEndpoint"),
)
# What the docs and the shipped stacks' comments show in place of a project.
_PLACEHOLDERS = ("my-project", "YOUR_PROJECT_ID")
_OS_LOGIN_KEY = "gcp:oslogin/sshPublicKey:SshPublicKey"
# These may be in a Shared VPC's project, or in none.
_NOT_IN_THE_PROJECT = (TYPES["Firewall"], _OS_LOGIN_KEY)
_APIS = {"Compute Engine": "compute", "Kubernetes Engine": "container", "(IAM)": "iam"}
_API_IS_OFF = rf"({'|'.join(map(re.escape, _APIS))}) API has not been used in project ([-:.\w]+) before"
_ADVICE = {
    r"already exists, alreadyExists|Error creating service account: .*Error 409": ("", NAME_TAKEN),
    r"Error creating service account: .*iam\.serviceAccounts\.create": (
        "buckets",
        "Ask for roles/iam.serviceAccountAdmin and roles/iam.serviceAccountUser in the project, "
        "or name a machine.serviceAccount that has access to the buckets.",
    ),
    r"does not have storage\.buckets\.[gs]etIamPolicy": ("buckets", HOW_TO_GRANT),
    r"IAM policy for storage bucket .*Service account \S+ does not exist": (
        "buckets",
        "Google takes a moment to make a new service account known. Run the command again.",
    ),
    # `start` updates only the VM, which depends on these. The second error is CLI 3.125's for a dropped resource.
    r":(?:BucketIAMMember|Account)::\S+' (?:.*not specified in --target|registered twice)": (
        "buckets",
        "The buckets have been edited, which only `gpurig up` can apply. It also starts the machine.",
    ),
}


class GcpProvider(Provider):
    name, quota_module = "gcp", "gpurig.clouds.gcp.quota"
    vm = power = TYPES["Instance"]
    disk, address, network = TYPES["Disk"], TYPES["Address"], TYPES["Network"]
    regional = (address, TYPES["Subnetwork"])
    ends_channel = "guest-attributes"
    running = ("currentStatus", "RUNNING")
    deletion_order = (
        (network, TYPES["Snapshot"], ACCOUNT),
        (TYPES["Subnetwork"],),
        (TYPES["Firewall"], TYPES["ResourcePolicy"]),
        (address,),
        (vm, CLUSTER),
    )
    # An account holds an OS Login key only once.
    shared_in_move = (_OS_LOGIN_KEY, ACCOUNT, BUCKET_MEMBER)
    # The provider turns this on for any cluster that it did not create. Google has no such setting.
    adopted_inputs: Mapping[str, Mapping[str, Any]] = {CLUSTER: {"deletionProtection": False}}
    updates_to_label = 2
    # The provider prints an error's message and not its code.
    errors = ErrorPatterns(
        stock_out=r"does not have enough resources available|is currently unavailable in the \S+ zone|state:STOCKOUT"
        r"|ZONE_RESOURCE_POOL_EXHAUSTED",
        over_quota=r"Quota '[^']+' exceeded|(?:[-\w]{1,80} )?quota maximum has been exceeded|QUOTA_EXCEEDED",
        zone=r"The zone '\S*zones/([-a-z0-9]+)'|unavailable in the ([-a-z0-9]+) zone",
        other_zones=r"(?m)^\s*(A .* is currently unavailable in the \S+ zone.*)$",
        quota_keys={
            "GPU": "machine.gpu",
            "CPUS": "machine.type",
            "TOTAL.GB": "disks",
            "NETWORKS": "network.subnet",
            "ADDRESSES": "network.publicAddress",
        },
    )
    account_word, account_key, login_keys = "project", "gcp:project", ("gcp:project",)
    file_inputs = ("credentials", "accessToken")

    def vm_outputs(self, vm: Resource) -> dict[str, Any]:
        outputs = super().vm_outputs(vm)
        # A VM that was adopted after a killed run has only its inputs, until a refresh.
        return outputs | {"project": outputs.get("project") or vm["id"].split("/")[1]}

    def labels_of(self, outputs: Mapping[str, Any]) -> Mapping[str, str]:
        return reveal_secrets(outputs.get("effectiveLabels")) or super().labels_of(outputs)

    def owner_of(self, outputs: Mapping[str, Any]) -> str | None:
        return super().owner_of(outputs) or owner_in(outputs.get("description"))

    def advice(self, error: str) -> tuple[str, str] | None:
        if off := re.search(_API_IS_OFF, error):
            api = _APIS[off[1]]
            return "", f"Run `gcloud services enable {api}.googleapis.com --project {off[2]}`, and wait a minute."
        return next((advice for pattern, advice in _ADVICE.items() if re.search(pattern, error)), None)

    def account_in(self, resources: Sequence[Resource], settings: Settings) -> str | None:
        ids = (str(one.get("id")) for one in resources if one["type"] not in _NOT_IN_THE_PROJECT)
        return next((one.split("/")[1] for one in ids if one.startswith("projects/")), None)

    def named_account(self, config: Mapping[str, Any]) -> str | None:
        project = config.get("gcp:project")
        # A mapping is an encrypted value.
        return None if isinstance(project, dict) else gcp_setting("project", str(project) if project else None)

    def settings_for(self, account: str | None, zone: str | None) -> dict[str, str]:
        return {key: value for key, value in (("gcp:project", account), ("gcp:zone", zone)) if value}

    def account_identity(self, settings: Settings) -> tuple[object, ...]:
        return (self.named_account(settings),)

    def account_title(self, settings: Settings) -> str:
        return f"GCP project {self.named_account(settings)}"

    def settings_to_note(self, settings: Settings) -> dict[str, str]:
        others = {key: settings[key] for name in _SETTINGS_TO_NOTE if settings.get(key := f"gcp:{name}")}
        return self.settings_for(self.named_account(settings), None) | others

    def listing_settings(self, settings: Settings, places: str) -> Settings | None:
        return None if self.named_account(settings) in (None, *_PLACEHOLDERS) else settings

    def fetch_records(self, settings: Settings) -> tuple["dict[str, Records]", list[str]]:
        from gpurig.clouds.gcp.listing import GoogleLister

        records, gaps = GoogleLister(settings, project := str(self.named_account(settings))).records()
        return {project: records}, gaps

    def items_in(self, records: "Records", scope: str, settings: Settings) -> "list[Item]":
        from gpurig.clouds.gcp.inventory import ProjectInventory

        return list(ProjectInventory(records, scope).items())

    def quota_reader(self, settings: Settings, region: str, account: str | None) -> "Reader | None":
        from gpurig.clouds.gcp.quota_reader import GcpQuota

        project = account or self.named_account(settings)
        return GcpQuota(_client(settings, project)) if project else None

    def stop(self, vm: RecordedVm, settings: Settings) -> None:
        # In the VM's own project, even if the stack file now names another.
        _client(settings, vm.outputs["project"]).stop(vm.zone, vm.outputs["name"])

    def start(self, vm: RecordedVm, settings: Settings, seconds: float) -> None:
        is_suspended = vm.outputs.get(self.running[0]) == "SUSPENDED"
        _client(settings, vm.outputs["project"]).start(vm.zone, vm.outputs["name"], seconds, is_suspended)

    def last_run(self, vm: RecordedVm, settings: Settings) -> tuple[float, float]:
        return _client(settings, vm.outputs["project"]).last_run(vm.zone, vm.outputs["name"])

    def was_preempted(self, vm: RecordedVm, settings: Settings) -> bool:
        return _client(settings, vm.outputs["project"]).was_preempted(vm.zone, vm.outputs["name"], vm.id)

    def told_ends(self, vm: RecordedVm, settings: Settings) -> str:
        return "".join(
            _client(settings, vm.outputs["project"]).guest_attributes(vm.zone, vm.outputs["name"], "gpurig/")
        )

    def boot_disk(self, vm: Mapping[str, Any]) -> dict[str, str]:
        # Compute Engine names a boot disk after its VM.
        return {"name": vm["name"], "project": vm["project"]}

    def id_of(self, resource_type: str, inputs: Mapping[str, Any], settings: Settings) -> str | None:
        project = self.named_account(settings)
        if resource_type == BUCKET_MEMBER:
            return member_resource_id(inputs)
        if resource_type == ACCOUNT and project:
            return account_resource_id(inputs["accountId"], project)
        return gcp_id(resource_type, project, inputs) if project and resource_type in GCP_COLLECTIONS else None

    def was_made_by(self, found: Resource, resources: Sequence[Resource], marks: Iterable[object]) -> bool:
        # A `destroy` that failed half way deletes the key that the mark is made from. What it left still has the mark.
        texts = [*marks, *((one.get("outputs") or {}).get("description") for one in resources)]
        return bool(marks_in([reveal_secrets(found["outputs"]).get("description")]) & marks_in(texts))

    def find_remains(
        self, search: Search, name: str, facts: Facts, zones: Iterable[str], cluster_zones: list[str], everywhere: bool
    ) -> list[Resource]:
        answer = search.ask({"gpurig:name": name})
        project, regions = answer["project"], sorted({*(zone.rpartition("-")[0] for zone in zones), *answer["regions"]})
        machines = search.read(
            [{"type": TYPES["Instance"], "id": node.vm.id} for node in facts.nodes if node.vm]
            + [_named(CLUSTER, project, cluster_name(name), location=zone) for zone in cluster_zones]
        )
        nodes = [node_name(name, rank) for rank in (0, *facts.workers)]
        named = _candidates(name, nodes, project, regions, [one["outputs"] for one in machines])
        existing = search.read(list({one["id"]: one for one in (*named, *map(_with_other_name, named))}.values()))
        accounts = [{"type": ACCOUNT, "id": account_resource_id(account_id(name), project)}] * answer["hasAccount"]
        return [*machines, *_of_one_deployment(existing), *search.read(accounts)]

    def find_snapshots(self, search: Search, names: list[str], zones: list[str]) -> list[Resource]:
        project = search.ask({})["project"]
        return search.read([_named(TYPES["Snapshot"], project, one) for one in names])


def _client(settings: Settings, project: str) -> "Google":
    from gpurig.clouds.gcp.client import Google

    return Google(settings, project)


def _with_other_name(named: Resource) -> Resource:
    collection, _, name = named["id"].rpartition("/")
    return named | {"id": f"{collection}/{alternate_name(name)}"}


def _named(kind: str, project: str, name: str, **where: str) -> Resource:
    return {"type": kind, "id": gcp_id(kind, project, {"name": name, **where})}


def _candidates(name: str, nodes: list[str], project: str, regions: list[str], vms: list[Resource]) -> list[Resource]:
    """Returns every network, subnet, rule, policy and address that a stack can have on GCP."""
    nics = [nic for vm in vms for nic in vm.get("networkInterfaces") or []]
    used = {str(nic.get(key)).rpartition("/")[2] for nic in nics for key in ("network", "subnetwork")}
    networks = {name, f"{name}{NODE_MARK}gke", *(one for one in used if one.startswith(name + NODE_MARK))}
    rules = {f"{name}-ssh", name + NODES_TAG, *(networks - {name})}
    hosts = {project, *filter(None, (nic.get("subnetworkProject") for nic in nics))}
    shared, between = shared_rule_names(name, project)
    regional = {
        "Subnetwork": networks,
        "ResourcePolicy": {f"{name}{NODE_MARK}compact"},
        "Address": {f"{node}{tier}"[:63] for node in nodes for tier in ("", "-standard", "-premium")},
    }
    return [
        *(_named(TYPES["Network"], project, one) for one in sorted(networks)),
        *(_named(TYPES["Firewall"], project, one) for one in sorted(rules)),
        *(_named(TYPES["Firewall"], host, one) for host in sorted(hosts) for one in (shared, between + NODES_TAG)),
        *(
            _named(TYPES[kind], project, one, region=region)
            for kind, names in regional.items()
            for one in sorted(names)
            for region in regions
        ),
    ]


def _of_one_deployment(found: list[Resource]) -> list[Resource]:
    """Drops stack X-standard's address, which is named like X's in the standard tier but lacks X's mark."""
    marks = marks_in(one["outputs"].get("description") for one in found if one["type"] != TYPES["Address"])
    return [
        one
        for one in found
        if not one["id"].endswith(("-standard", "-premium"))
        or one["type"] != TYPES["Address"]
        or marks_in([one["outputs"].get("description")]) & marks
        or (not marks and any(other["type"] == TYPES["Firewall"] for other in found))
    ]
