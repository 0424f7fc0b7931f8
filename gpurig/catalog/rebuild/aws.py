"""Builds AWS's table from moto's instance types and Karpenter's prices."""

import gzip
import io
import json
import re
from collections import defaultdict
from collections.abc import Callable
from datetime import date
from typing import Any
from zipfile import ZipFile

from gpurig.catalog.offers import MachineType
from gpurig.catalog.rebuild.sources import Credit, expect, expect_licence, parsing
from gpurig.catalog.rebuild.table import HOURS_A_MONTH, Table, price

REPOSITORY = "aws/karpenter-provider-aws"
PRICES = "pkg/providers/pricing/zz_generated.pricing_aws.go"
TYPES = "moto"

_RESOURCES = "moto/ec2/resources"
# From the repository's NOTICE. The price file names the licence but no holder.
_KARPENTER_COPYRIGHT = "Karpenter, Copyright Amazon.com, Inc. or its affiliates. All Rights Reserved."
_GPUS = {
    **{name: name for name in ("K520", "K80", "M60", "V100", "T4", "A100", "A10G", "L4", "L40S")},
    **{name: name for name in ("H100", "H200", "B200", "B300")},
    "RTX PRO 4500": "RTX-PRO-4500",
    "RTX PRO Server 6000": "RTX-PRO-6000",
}
_A100_40GB_MIB = 40960
# The general-purpose x86 range for a machine without a GPU. The pattern leaves out metal.
_CPU_ONLY = r"m6i\.\d*x?large"


def build_aws(prices: bytes, revision: str, wheel: bytes, note: Callable[[str], None]) -> Table:
    with parsing(TYPES, wheel), ZipFile(io.BytesIO(wheel)) as archive:
        moto = _moto_credit(archive)
        types = _read_types(_resource(archive, f"{_RESOURCES}/instance_types.json.gz"), note)
        regions = _read_regions(archive)
        offered = [machine for machine in types.values() if machine.name in regions]
        expect(any(machine.gpu for machine in offered), "it offers no NVIDIA type in any region")
        expect(not all(machine.gpu for machine in offered), "it offers no m6i type in any region")
    with parsing(PRICES, prices):
        text = prices.decode()
        credit = _karpenter_credit(text, revision)
        table = Table(credit.date, [credit, moto], types)
        for region, block in re.findall(r'"([a-z0-9-]+)": \{([^{}]*)\}', text):
            for name, hourly in re.findall(r'"([\w.-]+)": ([^,\s]+),', block):
                if name in types and float(hourly):
                    pair = price(float(hourly), float(hourly) * HOURS_A_MONTH)
                    table.machine_prices.setdefault(name, {})[region] = pair
        expect(table.machine_prices, "it prices none of the machine types")
    for machine in offered:
        if machine.gpu:
            table.zone_lists[machine.name] = sorted(regions[machine.name])
            table.offered[machine.name] = {machine.gpu: machine.name}
    table.offer_without_gpu({machine.name: regions[machine.name] for machine in offered if not machine.gpu})
    return table


def _resource(archive: ZipFile, path: str) -> Any:
    return json.loads(gzip.decompress(archive.read(path)))


def _moto_credit(archive: ZipFile) -> Credit:
    found = [match for name in archive.namelist() if (match := re.fullmatch(r"moto-(.+)\.dist-info/.*LICENSE", name))]
    expect(found, "it has no LICENSE")
    licence = archive.read(found[0][0]).decode()
    expect_licence(licence, "Apache License, Version 2.0")
    holders = re.findall(r"Copyright \d{4}.*\S", licence)
    expect(holders, "its LICENSE names no copyright holder")
    packed = date(*archive.getinfo(found[0][0]).date_time[:3]).isoformat()
    return Credit(TYPES, "https://github.com/getmoto/moto", found[0][1], packed, "Apache-2.0", holders[0])


def _karpenter_credit(text: str, revision: str) -> Credit:
    expect(text.rstrip().endswith("\n}"), "it ends early")
    expect_licence(text, "Apache License, Version 2.0")
    generated = re.findall(r"// generated at (\d{4}-\d\d-\d\d)", text)
    expect(generated, "it does not say when it was generated")
    url = f"https://github.com/{REPOSITORY}"
    return Credit(REPOSITORY, url, revision, generated[0], "Apache-2.0", _KARPENTER_COPYRIGHT)


def _read_types(described: dict[str, Any], note: Callable[[str], None]) -> dict[str, MachineType]:
    types = {}
    for name, entry in described.items():
        if re.fullmatch(_CPU_ONLY, name):
            types[name] = _machine_type(name, entry, None, 0)
        if "GpuInfo" not in entry or "x86_64" not in entry["ProcessorInfo"]["SupportedArchitectures"]:
            continue
        (card,) = entry["GpuInfo"]["Gpus"]
        # A fraction of a GPU has a count of 0.
        if card["Manufacturer"] != "NVIDIA" or card["Count"] < 1:
            continue
        gpu = _GPUS.get(card["Name"])
        if gpu is None:
            note(f"Left out {name}: its GPU, {card['Name']}, is unknown.")
            continue
        if gpu == "A100" and card["MemoryInfo"]["SizeInMiB"] > _A100_40GB_MIB:
            gpu = "A100-80GB"
        types[name] = _machine_type(name, entry, gpu, int(card["Count"]))
    return types


def _machine_type(name: str, entry: Any, gpu: str | None, count: int) -> MachineType:
    cpus, memory = int(entry["VCpuInfo"]["DefaultVCpus"]), entry["MemoryInfo"]["SizeInMiB"] / 1024
    return MachineType(name, name.partition(".")[0], cpus, memory, gpu, count)


def _read_regions(archive: ZipFile) -> dict[str, set[str]]:
    regions = defaultdict(set)
    for path in archive.namelist():
        if re.fullmatch(rf"{_RESOURCES}/instance_type_offerings/region/.+\.json\.gz", path):
            for offering in _resource(archive, path):
                regions[offering["InstanceType"]].add(offering["Location"])
    return dict(regions)
