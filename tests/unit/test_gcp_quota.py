"""The quota check on GCP, through Google's client against a local server."""

import json
import socket

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.oauth2.credentials import Credentials
from pulumi import automation
from support.cloud_servers import compute_document, gcp_settings, google_error, serving
from support.plans import draft, plan_of, refused_with

from gpurig.base.problems import Refused
from gpurig.catalog import catalog
from gpurig.catalog.offers import offers
from gpurig.clouds import api_calls
from gpurig.clouds.quota import names, needs_of
from gpurig.clouds.quota_check import check_quota
from gpurig.config import stackfile
from gpurig.engine import capacity
from gpurig.plan.facts import DiskFacts, Facts, VmFacts
from gpurig.planner.baking import helper_config
from gpurig.state import State
from gpurig.state.target import Target

ZONE = "us-central1-a"
ADDRESS = "gcp:compute/address:Address"
FAMILY = "GPUS-PER-GPU-FAMILY-per-project-region"
DENIED = google_error(403, "Required 'compute.regions.get' permission")
DISABLED = google_error(403, "Cloud Quotas API has not been used in project lab before or it is disabled.")
SHORT, UNREAD = ("error", "quota"), ("warning", "not-checked")


def plan(**machine):
    wanted = {"cloud": "gcp", "gpu": "T4", "zones": [ZONE]} | machine
    return draft(wanted, disks={"boot": "50GB", "data": "100GB"})


T4 = plan(type="n1-standard-8")
H100 = plan(gpu="H100:8", type="a3-highgpu-8g")


def quotas(**rows):
    return {"quotas": [{"metric": name, "limit": limit, "usage": usage} for name, (usage, limit) in rows.items()]}


def region(**rows):
    return quotas(**{"NVIDIA_T4_GPUS": (0, 1), "CPUS": (0, 8), "SSD_TOTAL_GB": (0, 150)} | rows)


def limits(*entries):
    return {"dimensionsInfos": [{"dimensions": where, "details": details} for where, details in entries]}


def vm(machine_type, zone=ZONE, status="RUNNING", model="STANDARD"):
    scheduling = {"provisioningModel": model}
    return {"machineType": f"x/{machine_type}", "zone": f"x/{zone}", "status": status, "scheduling": scheduling}


@pytest.fixture
def google():
    with serving() as server:
        server.replies = {"projects/lab": quotas(GPUS_ALL_REGIONS=(0, 16)), "regions/us-central1": region()}
        yield server


def check(google, plan=T4, facts=None, **settings):
    settings = gcp_settings(google) | {f"gcp:{key}": value for key, value in settings.items()}
    return check_quota(plan, settings, facts or Facts())


def outcomes(problems):
    return [(problem.severity, problem.code) for problem in problems]


def test_exactly_enough_passes_with_one_question_for_each_list(google):
    assert check(google) == []
    assert [request.path for request in google.requests] == [
        "/compute/v1/projects/lab/regions/us-central1",
        "/compute/v1/projects/lab",
    ]


def test_every_shortage_is_named_with_its_need_use_limit_and_remedy(google):
    google.replies["projects/lab"] = quotas(GPUS_ALL_REGIONS=(0, 0), CPUS_ALL_REGIONS=(8, 12))
    google.replies["regions/us-central1"] = region(
        NVIDIA_T4_GPUS=(4, 4), SSD_TOTAL_GB=(101, 250), IN_USE_ADDRESSES=(8, 8)
    )
    problems = check(google)
    assert outcomes(problems) == [SHORT] * 5
    model, everywhere, cpus, disks, address = problems
    assert "needs 1 x T4, but the quota NVIDIA_T4_GPUS in us-central1 has a limit of 4, of which 4" in model.message
    assert "Ask for 5 or more" in model.fix
    assert "--quota-id=GPUS-ALL-REGIONS-per-project --preferred-value=1" in everywhere.fix
    assert "8 vCPUs" in cpus.message
    assert "150 GB" in disks.message
    assert address.path == "network.publicAddress"


def test_a_project_without_any_gpu_quota_is_told_that_a_free_trial_gets_none(google):
    google.replies["projects/lab"] = quotas(GPUS_ALL_REGIONS=(0, 0))
    assert "free trial" in check(google)[0].fix
    google.replies["projects/lab"] = quotas(GPUS_ALL_REGIONS=(1, 1))
    assert "free trial" not in check(google)[0].fix


def config_for(google):
    return {key: automation.ConfigValue(value) for key, value in gcp_settings(google).items()}


def test_networks_and_addresses_are_refused_unless_the_state_holds_them(google):
    def lacking(plan, *resources):
        try:
            target, state = Target.of(stackfile.load("gcp-t4-exla")), State({"resources": resources})
            assert capacity.require_quota(target, config_for(google), plan, Facts(), state) == []
        except Refused as refused:
            return [problem.path for problem in refused.problems]
        return []

    network = {"type": "gcp:compute/network:Network", "outputs": {}}
    here, abroad = ({"type": ADDRESS, "outputs": {"region": name}} for name in ("us-central1", "us-east1"))
    google.replies["projects/lab"] = quotas(GPUS_ALL_REGIONS=(0, -1), NETWORKS=(5, 5))
    google.replies["regions/us-central1"] = region(STATIC_ADDRESSES=(8, 8))
    assert lacking(T4) == ["network.subnet", "network.publicAddress"]
    assert lacking(T4, network, abroad) == ["network.publicAddress"]
    assert lacking(T4, network, here) == []

    cluster = plan_of(stack="gcp-h100-cluster")
    google.replies |= {FAMILY: limits(({}, {"value": "-1"})), "regions/us-central1": quotas(CPUS=(0, 8))}
    # A run that failed half way has made four of the five, beside the project's default one.
    assert lacking(cluster, *[network] * 4) == ["network.subnet"]
    google.replies["projects/lab"] = quotas(GPUS_ALL_REGIONS=(0, -1), NETWORKS=(5, 6))
    assert lacking(cluster, *[network] * 4) == []


def test_a_bake_needs_room_for_the_helper_and_the_boot_disk_s_copy(google):
    def bake(ssd_limit):
        google.replies["regions/us-east4"] = region(SSD_TOTAL_GB=(300, ssd_limit), N2_CPUS=(0, 8))
        target = Target.of(stackfile.load("gcp-l4-tensorflow"))
        return capacity.require_quota_to_bake(
            target, config_for(google), helper_config(target.file.config, "us-east4-c")
        )

    with refused_with("quota", "disks", r"A bake needs 250 GB .* SSD_TOTAL_GB .* 500, of which 300"):
        bake(500)
    assert bake(550) == []


@pytest.mark.parametrize(
    ("settings", "of_compute", "of_cloud_quotas"),
    [
        ({}, None, "lab"),
        ({"billingProject": "payer"}, None, "lab"),
        ({"billingProject": "payer", "userProjectOverride": "true"}, "payer", "payer"),
        ({"userProjectOverride": "true"}, "lab", "lab"),
    ],
)
def test_the_login_s_quota_project_is_never_named(google, monkeypatch, settings, of_compute, of_cloud_quotas):
    login = Credentials("own-token", quota_project_id="an-older-project")
    monkeypatch.setattr("google.auth.default", lambda **_: (login, None))
    google.replies[FAMILY] = limits(({}, {"value": "-1"}))
    assert check(google, H100, accessToken="", **settings) == []
    named = {(one.path.split("/")[1], one.headers.get("x-goog-user-project")) for one in google.requests}
    assert named == {("compute", of_compute), ("quotas", of_cloud_quotas)}


def test_what_the_stack_holds_is_not_counted_twice(google):
    google.replies["projects/lab"] = quotas(GPUS_ALL_REGIONS=(1, 1))
    google.replies["regions/us-central1"] = region(NVIDIA_T4_GPUS=(1, 1), CPUS=(8, 16), SSD_TOTAL_GB=(150, 150))
    disk = DiskFacts("disk", ZONE, 100, True, True, "pd-balanced")
    facts = Facts(vm=VmFacts(T4.vm.settings, 50), vm_zone=ZONE, data_disks=(disk,))
    assert check(google, plan(type="n1-standard-16"), facts) == []
    [too_large] = check(google, plan(type="n1-standard-32"), facts)
    assert "limit of 16, of which 0 in use" in too_large.message
    # A stopped VM holds its disks, but the GPU in use is somebody else's.
    assert [problem.path for problem in check(google, T4, facts._replace(vm_stopped=True))] == ["machine.gpu"] * 2
    # From another region it frees only the global quota.
    abroad = facts._replace(vm_zone="us-east1-c", data_disks=())
    assert [problem.path for problem in check(google, T4, abroad)] == ["machine.gpu", "disks"]


@pytest.mark.parametrize(
    ("standard", "preemptible", "lacking"),
    [((0, 1), (0, 0), None), ((0, 0), (0, 1), None), ((0, 8), (1, 1), "quota PREEMPTIBLE_"), ((0, 0), (0, 0), "is 0")],
)
def test_spot_uses_standard_quota_until_the_project_has_preemptible_quota(google, standard, preemptible, lacking):
    google.replies["regions/us-central1"] = region(
        NVIDIA_T4_GPUS=standard, PREEMPTIBLE_NVIDIA_T4_GPUS=preemptible, PREEMPTIBLE_CPUS=(0, 0)
    )
    problems = check(google, T4._replace(machine=T4.machine._replace(provisioning="spot")))
    assert [(problem.severity, lacking in problem.message) for problem in problems] == [("error", True)] * bool(lacking)


def test_a_reservation_needs_only_disks_and_a_network():
    reserved = T4._replace(machine=T4.machine._replace(provisioning="reservation"))
    assert {need.path.partition(".")[0] for need in needs_of(reserved)} == {"disks", "network"}


def test_a_family_s_use_is_counted_over_every_page_of_vms(google):
    google.replies[FAMILY] = limits(
        ({"gpu_family": "NVIDIA_H100", "region": "us-east4"}, {"value": "64"}),
        ({"gpu_family": "NVIDIA_H100_MEGA", "region": "us-central1"}, {"value": "64"}),
        ({"gpu_family": "NVIDIA_H100"}, {"value": "16"}),
        ({}, {}),
    )
    uncounted = [
        vm("a3-highgpu-8g", status="TERMINATED"),
        vm("a3-highgpu-8g", "us-east4-a"),
        vm("a3-highgpu-8g", model="SPOT"),
        vm("a3-megagpu-8g"),
    ]
    pages = {
        None: {"items": {"zones/a": {"instances": [vm("a3-highgpu-8g"), *uncounted]}}, "nextPageToken": "empty"},
        "empty": {"items": {"zones/b": {"warning": {"code": "NO_RESULTS_ON_PAGE"}}}, "nextPageToken": "last"},
        "last": {"items": {"zones/c": {"instances": [vm("a3-highgpu-1g", "us-central1-c")]}}},
    }
    google.replies["aggregated/instances"] = lambda request: pages[request.values.get("pageToken")]
    [problem] = check(google, H100)
    assert all(part in problem.message for part in ("(NVIDIA_H100) in us-central1", "16, of which 9 "))
    assert "--preferred-value=17 --dimensions=region=us-central1,gpu_family=NVIDIA_H100" in problem.fix
    google.replies["aggregated/instances"] = {}
    assert check(google, H100) == []


@pytest.mark.parametrize(
    ("reply", "found"),
    [
        (limits(({}, {})), [SHORT]),
        (limits(({}, {"value": "-1"})), []),
        (limits(({}, {"value": "8"})), [UNREAD]),
        (limits(({}, {"value": "4"})), [SHORT, UNREAD]),
        (limits(({"region": "us-east4"}, {"value": "8"})), [UNREAD]),
        ({}, [UNREAD]),
        ("<html>", [UNREAD]),
        (DISABLED, [UNREAD]),
    ],
)
def test_a_family_s_limit_where_vms_may_not_be_listed(google, reply, found):
    google.replies |= {FAMILY: reply, "aggregated/instances": DENIED}
    assert outcomes(check(google, H100)) == found


def test_spot_is_not_refused_while_its_own_quota_cannot_be_read(google):
    google.replies |= {FAMILY: limits(({}, {})), "PREEMPTIBLE-NVIDIA-H100-GPUS-per-project-region": DISABLED}
    flex = H100._replace(machine=H100.machine._replace(provisioning="flex-start"))
    assert outcomes(check(google, flex)) == [("warning", "quota"), UNREAD]


def test_an_l4_may_have_either_kind_of_quota(google):
    l4 = plan(gpu="L4")
    google.replies |= {"regions/us-central1": region(NVIDIA_L4_GPUS=(0, 1), CPUS=(0, 0)), FAMILY: DISABLED}
    assert check(google, l4) == []
    google.replies["regions/us-central1"] = region(NVIDIA_L4_GPUS=(0, 0))
    assert outcomes(check(google, l4)) == [SHORT, UNREAD]
    google.replies |= {FAMILY: limits(({"gpu_family": "NVIDIA_L4"}, {"value": "1"})), "aggregated/instances": {}}
    assert check(google, l4) == []


def test_a_global_limit_that_compute_omits_is_asked_of_cloud_quotas(google):
    google.replies |= {"projects/lab": quotas(NETWORKS=(0, 5)), "GPUS-ALL-REGIONS-per-project": limits(({}, {}))}
    assert outcomes(check(google)) == [SHORT]


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (DENIED, "compute.regions.get"),
        (google_error(401, "Request had invalid authentication credentials."), "invalid authentication"),
        ({}, "listed no quotas"),
        ({"quotaStatusWarning": {"message": "Quota is unavailable."}}, "Quota is unavailable"),
        ("<html>", "could not be understood"),
        ({"quotas": [{"metric": "CPUS"}]}, "could not be understood"),
    ],
)
def test_what_cannot_be_read_is_one_warning_with_the_reason(google, reply, reason):
    google.replies |= {"projects/lab": reply, "regions/us-central1": reply}
    [problem] = check(google)
    assert outcomes([problem]) == [UNREAD]
    assert reason in problem.message


def test_a_silent_server_is_waited_for_once(google, monkeypatch):
    monkeypatch.setattr(api_calls, "TIMEOUT_SECONDS", 0.02)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        [problem] = check(google, computeCustomEndpoint=f"http://127.0.0.1:{silent.getsockname()[1]}/")
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()
    assert (outcomes([problem]), "timed out" in problem.message) == ([UNREAD], True)


@pytest.mark.parametrize(
    "settings",
    [
        {"accessToken": ""},
        {"accessToken": "two\nsecret-lines"},
        {"accessToken": "", "credentials": "secret-lines"},
        {"externalCredentials": "{}"},
    ],
)
def test_without_the_provider_s_identity_nothing_is_asked(google, settings):
    [problem] = check(google, **settings)
    assert (outcomes([problem]), google.requests) == ([UNREAD], [])
    assert "secret-lines" not in str(problem)


def test_a_key_file_in_the_config_beats_a_token_in_the_environment(google, monkeypatch, tmp_path):
    key = rsa.generate_private_key(65537, 1024).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "client_email": "a@lab.example", "private_key": key.decode()}
    (tmp_path / "key.json").write_text(json.dumps(account | {"token_uri": f"{google.url}/token"}))
    monkeypatch.setenv("GOOGLE_OAUTH_ACCESS_TOKEN", "another-account")
    google.replies["/token"] = {"access_token": "from-the-key", "expires_in": 3600}
    assert check(google, accessToken="", credentials=str(tmp_path / "key.json")) == []
    assert {request.headers["authorization"] for request in google.requests[1:]} == {"Bearer from-the-key"}


def test_the_provider_s_variables_choose_the_account_and_the_billed_project(google, monkeypatch):
    monkeypatch.setenv("GOOGLE_IMPERSONATE_SERVICE_ACCOUNT", "deployer@lab.example")
    monkeypatch.setenv("GOOGLE_COMPUTE_CUSTOM_ENDPOINT", f"{google.url}/elsewhere/")
    granted = {"accessToken": "borrowed", "expireTime": "2099-01-01T00:00:00Z"}
    google.replies[":generateAccessToken"] = granted
    assert check(google, computeCustomEndpoint="", billingProject="payer", userProjectOverride="true") == []
    login, asked, _ = google.requests
    assert login.path.startswith("/iam/v1/projects/-/serviceAccounts/deployer")
    assert login.headers["authorization"] == "Bearer own-token"
    assert asked.path.startswith("/elsewhere/projects/lab")
    assert (asked.headers["authorization"], asked.headers["x-goog-user-project"]) == ("Bearer borrowed", "payer")


def test_every_gpu_and_disk_has_a_quota_that_can_be_read():
    table, cloud = names()["gcp"], catalog().clouds["gcp"]
    models = {machine.gpu for machine in offers("gcp").machine_types.values() if machine.gpu} | set(cloud.attachable)
    assert models <= set(table["gpus"])
    assert {kind for family in cloud.families for kind in family.disk_types} <= set(table["disks"])
    entries = [one for gpu in table["gpus"].values() for one in (*gpu["standard"], gpu["preemptible"])]
    entries += [*table["disks"].values(), *table["cpus"].values(), *(one for one in table.values() if "name" in one)]
    entries += names()["network"]["gcp"].values()
    metrics = compute_document()["schemas"]["Quota"]["properties"]["metric"]["enum"]
    assert [entry for entry in entries if "id" not in entry and entry["name"] not in metrics] == []
