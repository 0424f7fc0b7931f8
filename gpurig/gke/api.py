"""The few calls to Kubernetes that gpurig makes."""

import base64
import http.client
import json
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from gpurig.gke.job import Failed

POLL_SECONDS = 5.0
# A zonal control plane is unavailable for minutes when GKE resizes or upgrades it.
TIMEOUT_SECONDS = 600.0
_REQUEST_TIMEOUT_SECONDS = 15
# A token lasts an hour.
_TOKEN_SECONDS = 600


class Kubernetes:
    def __init__(
        self,
        endpoint: str,
        certificate: str,
        token: Callable[[], str],
        say: Callable[[str], None],
        retries: bool = True,
    ) -> None:
        self._retries = retries
        self._endpoint, self._new_token, self._say = endpoint, token, say
        self._token, self._token_expiry = "", 0.0
        # Trust only the cluster's own certificate authority.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=base64.b64decode(certificate).decode())
        self._opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=context))

    def call(self, method: str, path: str, body: object = None, **query: str) -> dict[str, Any]:
        deadline = time.monotonic() + (TIMEOUT_SECONDS if self._retries else 0)
        while True:
            try:
                return self._request(method, f"{path}?{urlencode(query)}" if query else path, body)
            except urllib.error.HTTPError as error:
                cause = f"the control plane answered {error.code}: {_message_in(error)}"
                if error.code < 500 and error.code != 429:
                    raise Failed(cause) from None
            except (OSError, http.client.HTTPException) as error:
                reason = getattr(error, "reason", error)
                if isinstance(reason, ssl.SSLCertVerificationError):
                    raise Failed(f"{self._endpoint} is not this cluster: {reason.verify_message}") from None
                cause = f"the control plane does not answer ({reason}); if your address has changed, run `gpurig allow`"
            if time.monotonic() >= deadline:
                raise Failed(cause)
            self._say(cause)
            time.sleep(POLL_SECONDS)

    def _request(self, method: str, path: str, body: object) -> dict[str, Any]:
        if time.monotonic() >= self._token_expiry:
            self._token, self._token_expiry = self._new_token(), time.monotonic() + _TOKEN_SECONDS
        data = None if body is None else json.dumps(body).encode()
        headers = {"Accept": "application/json", "Content-Type": "application/json"}
        request = urllib.request.Request(f"https://{self._endpoint}{path}", data, headers, method=method)
        request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        with self._opener.open(request, timeout=_REQUEST_TIMEOUT_SECONDS) as reply:
            return dict(json.load(reply))


def _message_in(error: urllib.error.HTTPError) -> str:
    try:
        return str(json.load(error)["message"])
    except (OSError, ValueError, LookupError, TypeError):
        return str(error.reason)
