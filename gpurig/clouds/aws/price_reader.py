"""Fetches a region's on-demand prices from AWS's Price List API, and its spot prices from EC2."""

import json
import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from botocore.exceptions import ClientError, NoCredentialsError

from gpurig.clouds import vm_cloud
from gpurig.clouds.api_calls import CloudApiError, Settings, as_api_errors
from gpurig.clouds.aws.client import Amazon
from gpurig.clouds.aws.resources import aws_region
from gpurig.clouds.prices import RegionClosed
from gpurig.plan.prices import RegionPrices

# Without these, a type also has rows for licensed software, for unused reservations and for capacity blocks.
_PLAIN_LINUX = {
    "operatingSystem": "Linux",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}
# The same two kinds as in Karpenter's price list, which is the catalog's source.
_MACHINE_KINDS = (
    {"productFamily": "Compute Instance", "tenancy": "Shared"},
    {"productFamily": "Compute Instance (bare metal)", "tenancy": "Dedicated"},
)
# The Price List API has few endpoints, and each knows every region.
_PRICE_LIST_REGIONS = {"ap": "ap-south-1", "eu": "eu-central-1"}
# How EC2 answers in a region that the account has not enabled, or that a policy closes.
_CLOSED = ("AuthFailure", "OptInRequired", "UnauthorizedOperation")


class AmazonPrices(Amazon):
    # The Price List API throttles, and a region takes a dozen pages.
    attempts = 4
    needs = (
        "Check that the AWS credentials allow pricing:GetProducts and ec2:DescribeSpotPriceHistory, "
        "and that the account has enabled the region."
    )

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, aws_region(settings.get("aws:region")) or vm_cloud("aws").catalog.default_zone)

    def usual_region(self) -> str:
        with as_api_errors():
            return str(aws_region(self._settings.get("aws:region")) or self._session.region_name or self.region)

    def prices_in(self, region: str) -> RegionPrices:
        with as_api_errors():
            try:
                # Spot prices come first, since EC2 says at once whether the account can use the region.
                spot = self._spot(region)
                where = _PRICE_LIST_REGIONS.get(region.partition("-")[0], "us-east-1")
                price_list = self._client("pricing", self._keys, where)
                on_demand: dict[str, float] = {}
                for kind in _MACHINE_KINDS:
                    on_demand |= _list_prices(price_list, region, _PLAIN_LINUX | kind, "instanceType", "Hrs")
                if not on_demand:
                    raise RegionClosed("the Price List API lists no machine there")
                disks = _list_prices(price_list, region, {"productFamily": "Storage"}, "volumeApiName", "GB-Mo")
            except NoCredentialsError:
                raise CloudApiError("no credentials were found") from None
            except ClientError as error:
                code = error.response.get("Error", {}).get("Code")
                is_closed = code in _CLOSED and error.operation_name == "DescribeSpotPriceHistory"
                reason = f"{error.operation_name} was answered with {code}"
                raise (RegionClosed if is_closed else CloudApiError)(reason) from error
        return RegionPrices(on_demand=on_demand, spot=spot, disks=disks)

    def _spot(self, region: str) -> dict[str, float]:
        """Returns each type's price in its most expensive zone, since a plan does not choose the zone by price."""
        history = self._client("ec2", self._keys, region).get_paginator("describe_spot_price_history")
        # With a start time of now, the answer holds the price that is in effect in each zone.
        pages = history.paginate(
            StartTime=datetime.now(UTC),
            ProductDescriptions=["Linux/UNIX", "Linux/UNIX (Amazon VPC)"],
            PaginationConfig={"PageSize": 1000},
        )
        changes = sorted((one for page in pages for one in page["SpotPriceHistory"]), key=lambda one: one["Timestamp"])
        latest = {(one["InstanceType"], one["AvailabilityZone"]): one["SpotPrice"] for one in changes}
        # Local Zones have longer names and other prices.
        own_zone = re.compile(f"{re.escape(region)}[a-z]")
        return _highest((name, price) for (name, zone), price in latest.items() if own_zone.fullmatch(zone))


def _list_prices(price_list: Any, region: str, wanted: dict[str, str], key: str, unit: str) -> dict[str, float]:
    """Returns the on-demand prices of the products that have the wanted attributes, by their attribute `key`."""
    terms = {"regionCode": region, **wanted}
    filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in terms.items()]
    pages = price_list.get_paginator("get_products").paginate(
        ServiceCode="AmazonEC2", FormatVersion="aws_v1", Filters=filters, PaginationConfig={"PageSize": 100}
    )
    products = (json.loads(text) for page in pages for text in page.get("PriceList", ()))
    return _highest(
        (name, dimension["pricePerUnit"].get("USD", "0"))
        for product in products
        if (name := product["product"]["attributes"].get(key))
        for term in product["terms"].get("OnDemand", {}).values()
        for dimension in term["priceDimensions"].values()
        if dimension["unit"].lower() == unit.lower()
    )


def _highest(prices: Iterator[tuple[str, str]]) -> dict[str, float]:
    """Returns the highest price of each name. A price of zero is left out, since no machine or disk is free."""
    highest: dict[str, float] = {}
    for name, text in prices:
        if highest.get(name, 0) < (amount := float(text)) < math.inf:
            highest[name] = amount
    return highest
