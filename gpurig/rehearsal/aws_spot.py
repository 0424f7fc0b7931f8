"""Persistent spot requests in the AWS stand-in. One outlives its instance, and launches others until cancelled."""

from gpurig.rehearsal.aws_account import Account, Key
from gpurig.rehearsal.aws_kinds import api_error, random_id
from gpurig.rehearsal.server import Properties

INTERRUPTED = "instance-stopped-no-capacity"


def requested(account: Account, instance: Key, launch: Properties) -> Properties:
    """What a spot instance has that others lack."""
    if launch.get("instanceMarketOptions", {}).get("marketType") != "spot":
        return {}
    key = Key(instance.region, "spot", random_id("sir-"))
    account.cloud.put(str(key), {"inputs": launch, "computed": {"instanceId": instance.id, "status": "fulfilled"}})
    return {"spotInstanceRequestId": key.id}


def cancel(account: Account, region: str, request_id: str) -> None:
    for kind in ("spot", "tags"):
        account.cloud.remove(str(Key(region, kind, request_id)))


def terminate(account: Account, instance: Key) -> None:
    """Of any instance. What a request launches in its place has no tags, and here no guest."""
    for kind in ("attachments", "power", "associations"):
        for ended in account.all_of(instance.region, kind, instanceId=instance.id):
            account.cloud.remove(str(ended))
    account.cloud.remove(str(instance))
    for key, request in account.all_of(instance.region, "spot", instanceId=instance.id).items():
        another = instance._replace(id=random_id("i-"))
        account.cloud.put(
            str(another), {"inputs": request | {"tags": {}}, "computed": {"spotInstanceRequestId": key.id}}
        )
        note(account, key, instanceId=another.id, status="fulfilled")


def require_startable(account: Account, key: Key, instance: Properties) -> None:
    """Only AWS starts one that it interrupted, and after its user's stop the request takes a while to follow."""
    if not (request := account.outputs(Key(key.region, "spot", instance.get("spotInstanceRequestId", "")))):
        return
    refusal, conditions = f"You can't start the Spot Instance '{key.id}' because", account.conditions
    if instance["availabilityZone"] in conditions.stocked_out:
        raise api_error(
            "StartInstances", f"InsufficientInstanceCapacity: {refusal} there is no available Spot capacity."
        )
    if conditions.early_starts or request["status"] == INTERRUPTED:
        account.set_conditions(early_starts=max(0, conditions.early_starts - 1))
        raise api_error("StartInstances", f"IncorrectSpotRequestState: {refusal} of the state of its request.")


def require_same_type(instance: Properties, inputs: Properties) -> None:
    if "spotInstanceRequestId" in instance and inputs["instanceType"] != instance["instanceType"]:
        text = "UnsupportedOperation: Modifying 'instanceType' is not supported for spot instances."
        raise api_error("ModifyInstanceAttribute", text)


def note(account: Account, request: Key, **fields: str) -> None:
    record = account.cloud.get(str(request)) or {}
    account.cloud.put(str(request), record | {"computed": record["computed"] | fields})
