"""Notes on this computer which account an update goes to, so that `status` finds it after the stack is gone."""

import pulumi

from gpurig.base.paths import cloud_on_path
from gpurig.clouds import cloud_named
from gpurig.spec import Spec
from gpurig.state.account import Account, note

from .pulumi_internals import is_secret_key, whole_config


def note_account(spec: Spec) -> None:
    cloud = cloud_named(spec.machine.cloud)
    # `gpurig rehearse` keeps its cloud with its state.
    if not cloud.provider or pulumi.runtime.is_dry_run() or (spec.rehearsal and spec.rehearsal.as_guest):
        return
    name, plain = cloud.provider.name, {key: value for key, value in whole_config().items() if not is_secret_key(key)}
    if not cloud.missing_account(plain):
        note(pulumi.get_project(), Account(name, plain, is_stand_in=bool(spec.rehearsal or cloud_on_path(name))))
