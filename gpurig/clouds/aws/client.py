"""AWS's client, with the identity and the endpoints that the provider would use."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import boto3
import botocore.session
from botocore.config import Config
from botocore.exceptions import ClientError

from gpurig.clouds import api_calls
from gpurig.clouds.api_calls import CloudApiError, Settings, as_api_errors, json_setting

_FILES = {"aws:sharedConfigFiles": "config_file", "aws:sharedCredentialsFiles": "credentials_file"}
_KEYS = {
    "aws:accessKey": "aws_access_key_id",
    "aws:secretKey": "aws_secret_access_key",
    "aws:token": "aws_session_token",
}


class Amazon:
    attempts = 1

    def __init__(self, settings: Settings, region: str) -> None:
        self._settings, self.region = settings, region

    def limit(self, service: str, code: str) -> float | None:
        """Returns the quota's limit, or None where AWS has no such quota."""
        # An account whose quota was never changed may have only the default.
        for ask in (self._quotas.get_service_quota, self._quotas.get_aws_default_service_quota):
            try:
                return float(ask(ServiceCode=service, QuotaCode=code)["Quota"]["Value"])
            except ClientError as error:
                if error.response["Error"]["Code"] != "NoSuchResourceException":
                    raise
        return None

    def running_instances(self) -> Iterator[dict[str, Any]]:
        running = {"instance-state-name": ["pending", "running"]}
        for page in pages(self._ec2, "instances", running, PaginationConfig={"PageSize": 1000}):
            for reservation in page["Reservations"]:
                yield from reservation["Instances"]

    def count_addresses(self) -> int:
        """Counts the Elastic IPs, except those from the account's own ranges and those that a service manages."""
        addresses = self._ec2.describe_addresses()["Addresses"]
        return sum(one.get("PublicIpv4Pool", "amazon") == "amazon" and "ServiceManaged" not in one for one in addresses)

    def count_networks(self) -> int:
        """Counts the account's own VPCs. A VPC that is shared with it counts against its owner."""
        account = self._client("sts", self._keys).get_caller_identity()["Account"]
        pages = self._ec2.get_paginator("describe_vpcs").paginate()
        return sum(vpc["OwnerId"] == account for page in pages for vpc in page["Vpcs"])

    def stop(self, instance_id: str) -> None:
        """Requests a stop, and returns once AWS has accepted it."""
        with as_api_errors():
            self._ec2.stop_instances(InstanceIds=[instance_id])

    def start(self, instance_id: str, seconds: float) -> None:
        """Starts the instance, and returns once it runs."""
        seen = set()

        def is_running() -> bool:
            instance = self._instance(instance_id)
            state = instance["State"]["Name"]
            # EC2 may still answer with the state from before the start.
            if state not in ("pending", "running") and "pending" in seen:
                raise CloudApiError(instance.get("StateReason", {}).get("Message", f"it is {state} again"))
            seen.add(state)
            return bool(state == "running")

        with as_api_errors():
            self._ec2.start_instances(InstanceIds=[instance_id])
            api_calls.wait_until_running(is_running, seconds)

    def last_run(self, instance_id: str) -> tuple[float, float]:
        """Returns when a stopped instance last started, and when it stopped."""
        with as_api_errors():
            instance = self._instance(instance_id)
            if not (stopped := re.search(r"\((\S+ \S+) GMT\)", instance.get("StateTransitionReason", ""))):
                raise CloudApiError("AWS does not say when it stopped")
            return instance["LaunchTime"].timestamp(), datetime.fromisoformat(f"{stopped[1]}Z").timestamp()

    def was_interrupted(self, instance_id: str) -> bool:
        """Returns whether AWS stopped a spot instance to take its capacity back."""
        with as_api_errors():
            return bool(self._instance(instance_id).get("StateReason", {}).get("Code") == "Server.SpotInstanceShutdown")

    def console_output(self, instance_id: str) -> str:
        """Returns the end of the console's output, which AWS stores at each stop."""
        with as_api_errors():
            return str(self._ec2.get_console_output(InstanceId=instance_id).get("Output", ""))

    def _instance(self, instance_id: str) -> dict[str, Any]:
        [reservation] = self._ec2.describe_instances(InstanceIds=[instance_id])["Reservations"]
        [instance] = reservation["Instances"]
        return dict(instance)

    @cached_property
    def _ec2(self) -> Any:
        return self._client("ec2", self._keys)

    @cached_property
    def _quotas(self) -> Any:
        return self._client("service-quotas", self._keys)

    @cached_property
    def _session(self) -> Any:
        core = botocore.session.Session()
        for key, variable in _FILES.items():
            files = json_setting(self._settings, key, [])
            if len(files) > 1:
                raise CloudApiError(f"only the provider can merge the several files of {key}")
            if files:
                core.set_config_variable(variable, files[0])
        return boto3.Session(botocore_session=core, profile_name=self._settings.get("aws:profile") or None)

    @cached_property
    def _keys(self) -> dict[str, str]:
        """Returns explicit credentials, or none to let the session use variables, a profile or an instance role."""
        keys = {argument: self._settings[key] for key, argument in _KEYS.items() if self._settings.get(key)}
        if role := json_setting(self._settings, "aws:assumeRoleWithWebIdentity", {}):
            token_file = role.get("webIdentityTokenFile") or os.environ.get("AWS_WEB_IDENTITY_TOKEN_FILE", "")
            token = role.get("webIdentityToken") or Path(token_file).expanduser().read_text(encoding="utf-8").strip()
            sts = self._client("sts", keys)
            keys = _keys_in(sts.assume_role_with_web_identity(**_role_request(role), WebIdentityToken=token))
        for role in json_setting(self._settings, "aws:assumeRoles", []):
            keys = _keys_in(self._client("sts", keys).assume_role(**_role_request(role)))
        return keys

    def _client(self, service: str, keys: dict[str, str], region: str | None = None) -> Any:
        setting = self._settings.get
        entries = json_setting(self._settings, "aws:endpoints", [])
        endpoints = {name: url for entry in entries for name, url in entry.items()}
        proxies = {scheme: url for scheme in ("http", "https") if (url := setting(f"aws:{scheme}Proxy"))}
        config = Config(
            connect_timeout=api_calls.TIMEOUT_SECONDS,
            read_timeout=api_calls.TIMEOUT_SECONDS,
            retries={"total_max_attempts": self.attempts},
            proxies=proxies or None,
            use_fips_endpoint=setting("aws:useFipsEndpoint") == "true" or None,
            use_dualstack_endpoint=setting("aws:useDualstackEndpoint") == "true" or None,
        )
        return self._session.client(
            service,
            region_name=(service == "sts" and setting("aws:stsRegion")) or region or self.region,
            endpoint_url=endpoints.get(service.replace("-", "")) or None,
            verify=setting("aws:customCaBundle") or None,
            config=config,
            **keys,
        )


def pages(ec2: Any, kind: str, wanted: Mapping[str, Sequence[str]], **more: Any) -> Any:
    """Returns the pages of resources that match these filters. Unlike an id argument, a filter allows unknown ids."""
    filters = [{"Name": name, "Values": list(values)} for name, values in wanted.items()]
    return ec2.get_paginator(f"describe_{kind}").paginate(Filters=filters, **more)


def _role_request(role: dict[str, Any]) -> dict[str, Any]:
    request = {
        "RoleArn": role.get("roleArn") or os.environ.get("AWS_ROLE_ARN"),
        "RoleSessionName": role.get("sessionName") or "gpurig",
        "ExternalId": role.get("externalId") and str(role["externalId"]),
        "Policy": role.get("policy"),
        "PolicyArns": [{"arn": arn} for arn in role.get("policyArns") or []],
        "SourceIdentity": role.get("sourceIdentity"),
        "Tags": [{"Key": key, "Value": str(value)} for key, value in (role.get("tags") or {}).items()],
        "TransitiveTagKeys": role.get("transitiveTagKeys"),
    }
    return {name: value for name, value in request.items() if value}


def _keys_in(reply: dict[str, Any]) -> dict[str, str]:
    granted = (reply["Credentials"][name] for name in ("AccessKeyId", "SecretAccessKey", "SessionToken"))
    return dict(zip(_KEYS.values(), granted, strict=True))
