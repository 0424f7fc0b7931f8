"""The quota check on AWS, through boto3 against a local server."""

import json

import pytest
from pulumi import automation
from support.cloud_servers import aws_settings, serving
from support.plans import draft

from gpurig.base.problems import Refused
from gpurig.catalog.offers import offers
from gpurig.clouds.aws.quota import vm_needs
from gpurig.clouds.aws.resources import ADDRESS, VPC
from gpurig.clouds.quota import Vm
from gpurig.clouds.quota_check import check_quota
from gpurig.config import stackfile
from gpurig.engine.capacity import require_quota
from gpurig.plan.facts import Facts, VmFacts
from gpurig.state import State
from gpurig.state.target import Target

G_XLARGE = draft({"cloud": "aws", "type": "g4dn.xlarge", "zones": ["us-east-1a"]})
NO_SUCH_QUOTA = (400, {"__type": "NoSuchResourceException", "Message": "No such quota"})
EC2_DENIED = (403, "<Response><Errors><Error><Code>UnauthorizedOperation</Code></Error></Errors></Response>")
SHORT, UNREAD = ("error", "quota"), ("warning", "not-checked")


def variant(**machine):
    return G_XLARGE._replace(machine=G_XLARGE.machine._replace(**machine))


def limits(**by_code):
    def answer(request):
        code = request.values["QuotaCode"]
        value, service = by_code.get(code.replace("-", "_")), "vpc" if code == "L-F678F1CE" else "ec2"
        return (
            NO_SUCH_QUOTA if value is None or request.values["ServiceCode"] != service else {"Quota": {"Value": value}}
        )

    return answer


def page(*instances, then=""):
    items = "".join(f"<item><instanceType>{kind}</instanceType>{more}</item>" for kind, more in instances)
    token = f"<nextToken>{then}</nextToken>" if then else ""
    return f"<R><reservationSet><item><instancesSet>{items}</instancesSet></item></reservationSet>{token}</R>"


@pytest.fixture
def amazon():
    with serving() as server:
        server.replies = {
            "GetServiceQuota": limits(L_DB2E81BA=4),
            "GetAWSDefaultServiceQuota": NO_SUCH_QUOTA,
            "DescribeInstances": "<R><reservationSet/></R>",
        }
        yield server


def check(amazon, plan=G_XLARGE, facts=None, **settings):
    settings = aws_settings(amazon) | {f"aws:{key}": value for key, value in settings.items()}
    return check_quota(plan, settings, facts or Facts())


def outcomes(problems):
    return [(problem.severity, problem.code) for problem in problems]


def signers(amazon):
    return [request.headers["authorization"].split("=")[1].split("/")[0] for request in amazon.requests]


def test_use_is_counted_over_every_page_within_the_family_and_the_market(amazon):
    assert check(amazon) == []
    unlisted = ("g9.large", "<cpuOptions><coreCount>1</coreCount><threadsPerCore>2</threadsPerCore></cpuOptions>")
    spot, block = (f"<instanceLifecycle>{kind}</instanceLifecycle>" for kind in ("spot", "capacity-block"))
    pages = {
        None: page(("g5.2xlarge", ""), ("m6i.large", ""), ("g5.xlarge", spot), ("g5.xlarge", block), then="empty"),
        "empty": page(then="last"),
        "last": page(("g6.xlarge", ""), unlisted),
    }
    amazon.replies["GetServiceQuota"] = limits(L_DB2E81BA=16, L_3819A6DF=8)
    amazon.replies["DescribeInstances"] = lambda request: pages[request.values.get("NextToken")]
    [problem] = check(amazon)
    assert (problem.severity, problem.code) == ("error", "quota")
    assert "needs 4 vCPUs" in problem.message
    assert "limit of 16, of which 14 in use" in problem.message
    assert "--quota-code L-DB2E81BA --desired-value 18 --region us-east-1" in problem.fix
    assert check(amazon, variant(provisioning="spot")) == []


def test_the_stack_s_own_instance_makes_room_only_while_it_runs(amazon):
    amazon.replies |= {"GetServiceQuota": limits(L_DB2E81BA=8), "DescribeInstances": page(("g4dn.xlarge", ""))}
    facts, larger = Facts(vm=VmFacts(G_XLARGE.vm.settings, 50), vm_zone="us-east-1a"), variant(type="g4dn.2xlarge")
    assert check(amazon, larger, facts) == []
    assert outcomes(check(amazon, larger, facts._replace(vm_stopped=True))) == [SHORT]


@pytest.mark.parametrize(
    ("replies", "found"),
    [
        ({"GetServiceQuota": (400, {"__type": "AccessDeniedException", "Message": "not authorized"})}, [UNREAD]),
        ({"GetServiceQuota": {}}, [UNREAD]),
        ({"GetServiceQuota": NO_SUCH_QUOTA}, [UNREAD]),
        ({"GetServiceQuota": NO_SUCH_QUOTA, "GetAWSDefaultServiceQuota": limits(L_DB2E81BA=0)}, [SHORT]),
        ({"DescribeInstances": EC2_DENIED}, [UNREAD]),
        ({"DescribeInstances": "nonsense"}, [UNREAD]),
        ({"DescribeInstances": EC2_DENIED, "GetServiceQuota": limits(L_DB2E81BA=2)}, [SHORT, UNREAD]),
    ],
)
def test_only_a_limit_that_was_read_can_refuse(amazon, replies, found):
    amazon.replies |= replies
    assert outcomes(check(amazon)) == found


def test_a_spot_p5_may_have_either_quota(amazon):
    p5 = variant(type="p5.48xlarge", provisioning="spot")
    for quota, found in ((limits(L_7212CCBC=0, L_C4BD4855=192), []), (limits(L_7212CCBC=0), [SHORT])):
        amazon.replies["GetServiceQuota"] = quota
        assert outcomes(check(amazon, p5)) == found


def test_a_reservation_needs_no_vcpus_and_a_rehearsal_asks_nothing(amazon):
    amazon.replies["GetServiceQuota"] = limits(L_DB2E81BA=0)
    assert check(amazon, G_XLARGE._replace(rehearsal=True)) == amazon.requests == []
    assert check(amazon, variant(provisioning="reservation")) == []


def test_elastic_ips_and_vpcs_are_counted_over_the_region_but_for_the_stack_s_own(amazon):
    def listing(kind, *items):
        return f"<R><{kind}Set>{''.join(f'<item>{item}</item>' for item in items)}</{kind}Set></R>"

    def require(*types):
        config = {key: automation.ConfigValue(value) for key, value in aws_settings(amazon).items()}
        state = State({"resources": [{"type": kind, "outputs": {"region": "us-east-1"}} for kind in types]})
        return require_quota(Target.of(stackfile.load("aws-l4-pytorch")), config, G_XLARGE, Facts(), state)

    own_pool, managed = "<publicIpv4Pool>ipv4pool-ec2-1</publicIpv4Pool>", "<serviceManaged>alb</serviceManaged>"
    amazon.replies |= {
        "GetServiceQuota": limits(L_DB2E81BA=4, L_0263D0A3=5, L_F678F1CE=5),
        "GetCallerIdentity": "<R><GetCallerIdentityResult><Account>111</Account></GetCallerIdentityResult></R>",
        "DescribeAddresses": listing("addresses", *["<publicIpv4Pool>amazon</publicIpv4Pool>"] * 5, own_pool, managed),
        "DescribeVpcs": listing("vpc", *["<ownerId>111</ownerId>"] * 5, "<ownerId>222</ownerId>"),
    }
    with pytest.raises(Refused) as refused:
        require()
    network, address = refused.value.problems
    assert all("limit of 5, of which 5 in use" in problem.message for problem in (network, address))
    assert "--service-code vpc --quota-code L-F678F1CE --desired-value 6" in network.fix
    assert "--service-code ec2 --quota-code L-0263D0A3 --desired-value 6" in address.fix
    assert require(VPC, ADDRESS) == []


def test_no_credentials_is_a_warning(amazon):
    [problem] = check(amazon, accessKey="", secretKey="")
    assert (outcomes([problem]), "credentials" in problem.message, amazon.requests) == ([UNREAD], True, [])


def test_a_profile_in_the_config_beats_keys_in_the_environment(amazon, monkeypatch, tmp_path):
    (tmp_path / "keys").write_text("[lab]\naws_access_key_id = LABKEY\naws_secret_access_key = secret\n")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "OTHERKEY")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    files = json.dumps([str(tmp_path / "keys")])
    assert check(amazon, accessKey="", secretKey="", profile="lab", sharedCredentialsFiles=files) == []
    assert set(signers(amazon)) == {"LABKEY"}


def test_roles_are_assumed_in_turn(amazon):
    amazon.replies["AssumeRole"] = lambda request: (
        f"<R><AssumeRoleResult><Credentials><AccessKeyId>{request.values['RoleArn'].rpartition('/')[2]}</AccessKeyId>"
        "<SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken></Credentials></AssumeRoleResult></R>"
    )
    roles = [{"roleArn": f"arn:aws:iam::111122223333:role/{name}", "externalId": "ours"} for name in ("ONE", "TWO")]
    assert check(amazon, assumeRoles=json.dumps(roles)) == []
    assert signers(amazon) == ["OWNKEY", "ONE", *["TWO"] * (len(amazon.requests) - 2)] != ["OWNKEY", "ONE"]
    assert amazon.requests[0].values["ExternalId"] == "ours"


@pytest.mark.parametrize("provisioning", ["standard", "spot"])
def test_every_listed_type_has_a_quota(provisioning):
    assert [name for name in offers("aws").machine_types if not vm_needs(Vm(name, "us-east-1", provisioning))] == []
