"""Persistent spot requests in the AWS stand-in. A request launches replacement instances until it is cancelled."""

from gpurig.rehearsal.aws_account import Account, Key
from gpurig.rehearsal.aws_kinds import api_error, random_id
from gpurig.rehearsal.server import Properties

INTERRUPTED = "instance-stopped-no-capacity"


def create_request(account: Account, instance: Key, launch: Properties) -> Properties:
    """Creates the request for a spot instance, and returns the instance's extra outputs. Other instances get none."""
    if launch.get("instanceMarketOptions", {}).get("marketType") != "spot":
        return {}
    key = Key(instance.region, "spot", random_id("sir-"))
    account.cloud.put(str(key), {"inputs": launch, "computed": {"instanceId": instance.id, "status": "fulfilled"}})
    return {"spotInstanceRequestId": key.id}


def cancel(account: Account, region: str, request_id: str) -> None:
    for kind in ("spot", "tags"):
        account.cloud.remove(str(Key(region, kind, request_id)))


def terminate(account: Account, instance: Key) -> None:
    """Terminates any instance. An open spot request launches a replacement, which has no tags and no guest."""
    for kind in ("attachments", "power", "associations"):
        for ended in account.all_of(instance.region, kind, instanceId=instance.id):
            account.cloud.remove(str(ended))
    account.cloud.remove(str(instance))
    for key, request in account.all_of(instance.region, "spot", instanceId=instance.id).items():
        another = instance._replace(id=random_id("i-"))
        record = {"inputs": request | {"tags": {}}, "computed": {"spotInstanceRequestId": key.id}}
        account.cloud.put(str(another), record)
        update_request(account, key, instanceId=another.id, status="fulfilled")


def require_startable(account: Account, key: Key, instance: Properties) -> None:
    """Raises if a spot instance cannot start: AWS interrupted it, has no capacity, or has not registered its stop."""
    if not (request := account.outputs(Key(key.region, "spot", instance.get("spotInstanceRequestId", "")))):
        return
    refusal, conditions = f"You can't start the Spot Instance '{key.id}' because", account.conditions
    if instance["availabilityZone"] in conditions.stocked_out:
        text = f"InsufficientInstanceCapacity: {refusal} there is no available Spot capacity."
        raise api_error("StartInstances", text)
    if conditions.early_starts or request["status"] == INTERRUPTED:
        account.set_conditions(early_starts=max(0, conditions.early_starts - 1))
        raise api_error("StartInstances", f"IncorrectSpotRequestState: {refusal} of the state of its request.")


def require_same_type(instance: Properties, inputs: Properties) -> None:
    if "spotInstanceRequestId" in instance and inputs["instanceType"] != instance["instanceType"]:
        text = "UnsupportedOperation: Modifying 'instanceType' is not supported for spot instances."
        raise api_error("ModifyInstanceAttribute", text)


def update_request(account: Account, request: Key, **fields: str) -> None:
    record = account.cloud.get(str(request)) or {}
    account.cloud.put(str(request), record | {"computed": record["computed"] | fields})
