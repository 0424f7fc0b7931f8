from gpurig.catalog.models.clouds import CloudEntry
from gpurig.catalog.offers import Offers
from gpurig.clouds.interface import VmCloud
from gpurig.clouds.provider import Provider


class NimbusProvider(Provider):
    name = "nimbus"
    vm = power = "nimbus:index:Server"
    disk = "nimbus:index:Volume"
    running = ("status", "on")


class Nimbus(VmCloud):
    components = ".nimbus.machine"
    provider = NimbusProvider()
    keys = VmCloud.keys - {"machine.reservation"}
    provisioning = ("standard",)
    label_rules = (r"\w+", r"\w*", "letters and digits")
    catalog = CloudEntry(
        title="Nimbus",
        sources=[],
        default_zone="north1",
        zone_pattern="([a-z]+[0-9])",
        mtu_range=(1280, 1500),
        default_mtu=1400,
        disk_range=(10, 1000),
        disk_type="ssd",
        families=[{"prefixes": [""], "disk_types": ["ssd"], "sources": []}],
        driver_images=[],
        retirements=[],
    )
    offers = Offers(
        {
            "as_of": "2027-01-01",
            "machine_types": {"storm": {"family": "storm", "cpus": 8, "memory": 32, "gpu": "L4", "gpu_count": 1}},
            "offered": {"storm": {"L4": "all"}},
            "zone_lists": {"all": ["north1"]},
            "machine_prices": {"storm": {"north1": [1.0, 730.0]}},
            "disk_prices": {"ssd": {"north1": 0.73}},
            "address_prices": {"running": {"north1": 0.05}, "stopped": {"north1": 0.05}},
        }
    )

    def plain_image(self, os, recipe):
        return f"images/{os}"

    def delete_disk_command(self, disk):
        return f"nimbus volume delete {disk.id}"

    def stop_command(self, vm, zone, account, discard_local_disks):
        return f"nimbus server stop {vm}"
