"""`gpurig up` of a stack that is no rehearsal, with Google's client talking to a local server."""

import pytest
from support.cloud_servers import gcp_settings, serving
from support.project import Project

from gpurig.rehearsal.gcp_conditions import Conditions

pytestmark = [pytest.mark.engine, pytest.mark.more]


def quotas(**limits):
    return {"quotas": [{"metric": name, "limit": limit, "usage": 0} for name, limit in limits.items()]}


def test_a_lack_of_quota_stops_up_before_anything_is_made(tmp_path):
    project = Project(tmp_path)
    # Should the check be passed over, no guest is started.
    Conditions(over_quota=["us-central1-a"]).impose(project.cloud)
    with serving() as google:
        google.replies = {
            "projects/lab": quotas(GPUS_ALL_REGIONS=0),
            "regions/us-central1": quotas(NVIDIA_T4_GPUS=1, CPUS=8),
        }
        project.set(*(f"{key}={value}" for key, value in gcp_settings(google).items()))
        told = project.gpurig_json("up", "--yes", "--set", "network.sshFrom=192.0.2.7", fails=True)
    [error] = [problem for problem in told["problems"] if problem["severity"] == "error"]
    assert error["code"] == "quota"
    assert all(value in error["message"] for value in ("1 x T4", "GPUS_ALL_REGIONS", "limit of 0"))
    assert project.cloud.ids() == []
