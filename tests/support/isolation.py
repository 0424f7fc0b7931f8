"""Keeps a test away from the user's state, credentials and guests."""

import os
from contextlib import contextmanager

import pytest

from gpurig.base import paths
from gpurig.sandbox.guest import Guest

# No client may ask a metadata address for credentials. google-auth reads these when it is imported.
os.environ |= {"NO_GCE_CHECK": "true", "GCE_METADATA_HOST": "127.0.0.1:9", "GCE_METADATA_IP": "127.0.0.1:9"}
_OF_CLOUDS = ("AWS_", "GOOGLE_", "GCLOUD_", "CLOUDSDK_CORE_PROJECT", "CLOUDSDK_COMPUTE_", "USER_PROJECT_")


@contextmanager
def own_home(folder):
    """Makes `folder` the GPURIG_HOME. Only the guests' base image is shared with the user's."""
    images = paths.home() / "images"
    images.mkdir(parents=True, exist_ok=True, mode=0o700)
    if os.name != "nt":
        (folder / "images").symlink_to(images)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GPURIG_HOME", str(folder))
            patch.setenv("PULUMI_SKIP_UPDATE_CHECK", "true")
            patch.setenv("PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION", "true")
            for name in list(os.environ):
                if name.startswith(_OF_CLOUDS):
                    patch.delenv(name)
            # A developer's stack file may name a real project: no test may find its state or credentials.
            patch.setenv("PULUMI_BACKEND_URL", f"file://{folder}")
            patch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(folder / "no-credentials"))
            patch.setenv("CLOUDSDK_CONFIG", str(folder / "no-gcloud"))
            for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "BOTO_CONFIG"):
                patch.setenv(name, str(folder / "no-credentials"))
            patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            patch.chdir(paths.ROOT)
            yield folder
    finally:
        for guest in [*folder.glob("guests/*"), *folder.glob("rehearsal/*/cloud/resources/*.guest")]:
            Guest(guest).remove()
