"""Google's client, with the identity and the endpoints that the provider would use."""

import json
import os
import re
import warnings
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import google.auth
import google_auth_httplib2
import httplib2
from google.oauth2.credentials import Credentials
from googleapiclient import discovery
from googleapiclient.errors import HttpError
from googleapiclient.http import HttpRequest
from googleapiclient.model import JsonModel

from gpurig.clouds import api_calls
from gpurig.clouds.api_calls import CallCache, CloudApiError, Settings, as_api_errors, json_setting
from gpurig.clouds.gcp.index import PAGE_KINDS, Index

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_PREEMPTED = "compute.instances.preempted"
# The provider's own fallbacks, in its order.
_VARIABLES = {
    "accessToken": ("GOOGLE_OAUTH_ACCESS_TOKEN",),
    "credentials": ("GOOGLE_CREDENTIALS", "GOOGLE_CLOUD_KEYFILE_JSON", "GCLOUD_KEYFILE_JSON"),
    "impersonateServiceAccount": ("GOOGLE_IMPERSONATE_SERVICE_ACCOUNT",),
    "billingProject": ("GOOGLE_BILLING_PROJECT",),
    "userProjectOverride": ("USER_PROJECT_OVERRIDE",),
    "computeCustomEndpoint": ("GOOGLE_COMPUTE_CUSTOM_ENDPOINT",),
    "containerCustomEndpoint": ("GOOGLE_CONTAINER_CUSTOM_ENDPOINT",),
    "cloudQuotasCustomEndpoint": ("GOOGLE_CLOUD_QUOTAS_CUSTOM_ENDPOINT",),
    "iamCredentialsCustomEndpoint": ("GOOGLE_IAM_CREDENTIALS_CUSTOM_ENDPOINT",),
}
# google-auth declares itself typed, but these are not.
_auth: Any = google.auth
_StaticToken: Any = Credentials


class _Login(NamedTuple):
    token: str
    is_user: bool


class Google:
    def __init__(self, settings: Settings, project: str) -> None:
        self._settings, self.project, self._once = settings, project, CallCache()

    def project_quotas(self) -> list[dict[str, Any]]:
        return _quotas_in(self._compute.projects().get(project=self.project, fields="quotas").execute())

    def region_quotas(self, region: str) -> list[dict[str, Any]]:
        return _quotas_in(self._compute.regions().get(project=self.project, region=region).execute())

    def quota_info(self, quota_id: str) -> dict[str, Any]:
        # The client bundles no discovery document for Cloud Quotas, so this one request is spelt out.
        path = f"projects/{quote(self.project)}/locations/global/services/compute.googleapis.com/quotaInfos/{quota_id}"
        address = self._endpoint("cloudQuotasCustomEndpoint", "cloudquotas", "v1/") + path
        # Unlike Compute and GKE, this API needs a user's login to name the project that pays for the call.
        http = self._authorized(self.token, self._billing_project or (self.project if self._login.is_user else None))
        info: dict[str, Any] = HttpRequest(http, JsonModel().response, address).execute()
        return info

    def instances(self) -> Iterator[dict[str, Any]]:
        fields = "nextPageToken,items/*/instances(zone,status,machineType,scheduling)"
        for page in self._pages("instances", "aggregatedList", fields=fields):
            for in_zone in page.get("items", {}).values():
                yield from in_zone.get("instances", [])

    def index(self, prefix: str) -> Index:
        """Returns where the disks and VMs are whose names have this prefix."""

        def pages(kind: str) -> Iterator[dict[str, Any]]:
            fields = f"kind,nextPageToken,warning,unreachables,items/*/warning,items/*/{kind}(name)"
            return self._pages(kind, "aggregatedList", filter=f'name eq "{prefix}.*"', fields=fields)

        with as_api_errors():
            return Index.of({kind: pages(kind) for kind in PAGE_KINDS}, prefix)

    def labels_of_vms(self, zone: str, key: str, value: str) -> list[dict[str, str]]:
        """Returns all labels of each VM in the zone that has this label."""
        with as_api_errors():
            pages = self._pages("instances", "list", zone=zone, filter=f'labels.{key} = "{value}"')
            return [vm["labels"] for page in pages for vm in page.get("items", [])]

    def cluster(self, cluster_id: str) -> dict[str, Any] | None:
        """Returns the GKE cluster, or None if it does not exist."""
        with as_api_errors():
            try:
                return dict(self._clusters.get(name=cluster_id).execute())
            except HttpError as error:
                if error.status_code != 404:
                    raise
            return None

    @property
    def token(self) -> str:
        return self._login.token

    def stop(self, zone: str, name: str) -> None:
        """Requests a stop, and returns once Google has accepted it."""
        with as_api_errors():
            where = {"project": self.project, "zone": zone, "instance": name}
            operation = self._compute.instances().stop(**where, discardLocalSsd=True).execute()
            if errors := operation.get("error", {}).get("errors"):
                raise CloudApiError(str(errors[0]["message"]).rstrip("."))

    def start(self, zone: str, name: str, seconds: float, is_suspended: bool = False) -> None:
        """Starts the VM, and returns once it runs. A stock-out shows only in the operation's result."""

        def is_running() -> bool:
            operation = self._compute.zoneOperations().get(**where, operation=begun["name"]).execute()
            if errors := operation.get("error", {}).get("errors"):
                raise CloudApiError(str(errors[0]["message"]).rstrip("."))
            return bool(operation["status"] == "DONE")

        with as_api_errors():
            where, instances = {"project": self.project, "zone": zone}, self._compute.instances()
            begun = (instances.resume if is_suspended else instances.start)(**where, instance=name).execute()
            api_calls.wait_until_running(is_running, seconds)

    def last_run(self, zone: str, name: str) -> tuple[float, float]:
        """Returns when a stopped VM last started, and when it stopped."""
        with as_api_errors():
            vm = self._compute.instances().get(project=self.project, zone=zone, instance=name).execute()
            started, stopped = (datetime.fromisoformat(vm[f"last{event}Timestamp"]) for event in ("Start", "Stop"))
            return started.timestamp(), stopped.timestamp()

    def was_preempted(self, zone: str, name: str, instance_id: str) -> bool:
        """Returns whether the VM has been preempted since it last started."""
        started, _ = self.last_run(zone, name)
        with as_api_errors():
            pages = self._pages("zoneOperations", "list", zone=zone, filter=f'operationType = "{_PREEMPTED}"')
            own = (one for page in pages for one in page.get("items", []) if one.get("targetId") == instance_id)
            return any(datetime.fromisoformat(one["insertTime"]).timestamp() >= started for one in own)

    def guest_attributes(self, zone: str, name: str, path: str) -> list[str]:
        with as_api_errors():
            where = {"project": self.project, "zone": zone, "instance": name}
            found = self._compute.instances().getGuestAttributes(**where, queryPath=path).execute()
            return [item["value"] for item in found.get("queryValue", {}).get("items", [])]

    def _pages(self, kind: str, method: str, **arguments: str) -> Iterator[dict[str, Any]]:
        collection = getattr(self._compute, kind)()
        request = getattr(collection, method)(project=self.project, **arguments)
        while request is not None:
            yield (page := request.execute())
            request = getattr(collection, f"{method}_next")(request, page)

    @cached_property
    def _compute(self) -> Any:
        return self._client("compute", self._endpoint("computeCustomEndpoint", "compute", "compute/v1/"), self._http)

    @cached_property
    def _clusters(self) -> Any:
        root = self._endpoint("containerCustomEndpoint", "container", "v1/").removesuffix("v1/")
        return self._client("container", root, self._http).projects().locations().clusters()

    @cached_property
    def _http(self) -> Any:
        return self._authorized(self._login.token, self._billing_project)

    @property
    def _billing_project(self) -> str | None:
        """Returns the project to bill. The login's quota project is ignored, as by the provider: its API may be off."""
        is_named = self._setting("userProjectOverride").lower() == "true"
        return (self._setting("billingProject") or self.project) if is_named else None

    @property
    def _login(self) -> _Login:
        # A failed search for credentials takes seconds, so the failure is cached too.
        return self._once("login", self._log_in)

    def _log_in(self) -> _Login:
        with warnings.catch_warnings():
            # The warnings are advice for programmers, on the origin of key files and on quota projects.
            warnings.simplefilter("ignore")
            own = self._own_credentials()
        if not own.valid:
            own.refresh(google_auth_httplib2.Request(_transport()))
        if account := self._setting("impersonateServiceAccount"):
            http = self._authorized(own.token, self._billing_project or own.quota_project_id)
            return _Login(self._token_of(account, http), is_user=False)
        return _Login(own.token, is_user=isinstance(own, Credentials))

    def _authorized(self, token: str, billed_project: str | None) -> Any:
        credentials = _StaticToken(token, quota_project_id=billed_project or None, universe_domain=self._universe)
        # A token that is refused cannot be renewed, and trying to would hide Google's reason.
        return google_auth_httplib2.AuthorizedHttp(credentials, _transport(), refresh_status_codes=())

    def _client(self, service: str, endpoint: str, http: Any) -> Any:
        options = {"api_endpoint": endpoint, "universe_domain": self._universe}
        return discovery.build(service, "v1", http=http, client_options=options, static_discovery=True)

    def _own_credentials(self) -> Any:
        if self._settings.get("gcp:externalCredentials"):
            raise CloudApiError("only the provider can use gcp:externalCredentials")
        # Either key in the config beats every variable.
        token, key = (self._settings.get(f"gcp:{name}", "") for name in ("accessToken", "credentials"))
        if not (token or key):
            token, key = self._setting("accessToken"), self._setting("credentials")
        if token:
            token = _contents(token)
            # Checked here, since the transport's error would quote the token.
            if not re.fullmatch(r"[!-~]+", token):
                raise CloudApiError("the access token contains invalid characters")
            return _StaticToken(token, universe_domain=self._universe)
        if not key:
            return _auth.default(scopes=_SCOPES)[0]
        try:
            return _auth.load_credentials_from_dict(json.loads(_contents(key)), scopes=_SCOPES)[0]
        except json.JSONDecodeError:
            raise CloudApiError("the credentials are neither JSON nor the path of a JSON file") from None

    def _token_of(self, account: str, http: Any) -> str:
        chain = [*json_setting(self._settings, "gcp:impersonateServiceAccountDelegates", []), account]
        *delegates, name = (one if "/" in one else f"projects/-/serviceAccounts/{one}" for one in chain)
        root = self._endpoint("iamCredentialsCustomEndpoint", "iamcredentials", "v1/").removesuffix("v1/")
        accounts = self._client("iamcredentials", root, http).projects().serviceAccounts()
        granted = accounts.generateAccessToken(name=name, body={"delegates": delegates, "scope": _SCOPES}).execute()
        return str(granted["accessToken"])

    @property
    def _universe(self) -> str:
        return self._settings.get("gcp:universeDomain") or "googleapis.com"

    def _endpoint(self, key: str, service: str, path: str) -> str:
        return (self._setting(key) or f"https://{service}.{self._universe}/{path}").rstrip("/") + "/"

    def _setting(self, key: str) -> str:
        return self._settings.get(f"gcp:{key}") or next(filter(None, map(os.environ.get, _VARIABLES[key])), "")


def _transport() -> Any:
    return httplib2.Http(timeout=api_calls.TIMEOUT_SECONDS)


def _contents(path_or_text: str) -> str:
    try:
        return Path(path_or_text).expanduser().read_text(encoding="utf-8-sig").strip()
    except (OSError, RuntimeError):
        return path_or_text.strip()


def _quotas_in(reply: dict[str, Any]) -> list[dict[str, Any]]:
    if not reply.get("quotas"):
        raise CloudApiError(reply.get("quotaStatusWarning", {}).get("message", "Google listed no quotas").rstrip("."))
    return list(reply["quotas"])
