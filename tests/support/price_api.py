"""AWS's Price List API and spot price history, on a local server."""

import json
import re
from contextlib import contextmanager

import botocore.session
import pytest
from botocore.validate import validate_parameters

from support.cloud_servers import serving

# A short page makes every test follow the tokens.
PAGE = 2
_LINUX = {
    "productFamily": "Compute Instance",
    "tenancy": "Shared",
    "operatingSystem": "Linux",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}


def product(region, price, unit, **attributes):
    def terms(amount):
        return {"A.B": {"priceDimensions": {"A.B.C": {"unit": unit, "pricePerUnit": {"USD": f"{amount:.10f}"}}}}}

    family, attributes = attributes.pop("productFamily"), attributes | {"regionCode": region}
    return {
        "product": {"productFamily": family, "attributes": attributes},
        "terms": {"OnDemand": terms(price), "Reserved": terms(99)},
    }


def machine(region, name, price, **attributes):
    return product(region, price, "Hrs", instanceType=name, **_LINUX | attributes)


def ec2_error(status, code):
    return status, f"<Response><Errors><Error><Code>{code}</Code><Message>No</Message></Error></Errors></Response>"


class PriceApi:
    """`spot` holds (type, zone, price, time). `closed` holds the regions that the account has not enabled."""

    def __init__(self, server):
        self.server, self.products, self.spot, self.closed = server, [], [], set()
        self._model = botocore.session.Session().get_service_model("pricing").operation_model("GetProducts")
        server.replies |= {"GetProducts": self.get_products, "DescribeSpotPriceHistory": self.spot_history}

    def stock(self, region, on_demand, spot):
        self.products += [machine(region, name, price) for name, price in on_demand.items()]
        self.products.append(product(region, 0.088, "GB-Mo", productFamily="Storage", volumeApiName="gp3"))
        self.spot += [(name, f"{region}a", price, "2026-01-02T00:00:00Z") for name, price in spot.items()]

    def get_products(self, request):
        def matches(one):
            fields = one["product"]["attributes"] | {"productFamily": one["product"]["productFamily"]}
            return all(fields.get(wanted["Field"]) == wanted["Value"] for wanted in request.values["Filters"])

        found, start = list(filter(matches, self.products)), int(request.values.get("NextToken", 0))
        reply = {"FormatVersion": "aws_v1", "PriceList": list(map(json.dumps, found[start : start + PAGE]))}
        reply |= {"NextToken": str(start + PAGE)} if found[start + PAGE :] else {}
        validate_parameters(reply, self._model.output_shape)
        return reply

    def spot_history(self, request):
        if (region := signed_for(request)[1]) in self.closed:
            return ec2_error(401, "AuthFailure")
        assert "StartTime" in request.values
        found, start = [one for one in self.spot if one[1].startswith(region)], int(request.values.get("NextToken", 0))
        items = "".join(
            f"<item><instanceType>{name}</instanceType><availabilityZone>{zone}</availabilityZone>"
            f"<spotPrice>{price:.6f}</spotPrice><timestamp>{time}</timestamp></item>"
            for name, zone, price, time in found[start : start + PAGE]
        )
        token = start + PAGE if found[start + PAGE :] else ""
        body = f"<spotPriceHistorySet>{items}</spotPriceHistorySet><nextToken>{token}</nextToken>"
        return f"<DescribeSpotPriceHistoryResponse>{body}</DescribeSpotPriceHistoryResponse>"


def signed_for(request):
    """Returns the access key and the region in a request's signature."""
    return re.search(r"Credential=(\w+)/\d+/([\w-]+)/", request.headers["authorization"]).groups()


@contextmanager
def serving_prices():
    with serving() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", server.url)
        patch.setenv("AWS_ACCESS_KEY_ID", "OWNKEY")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
        patch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
        yield PriceApi(server)
