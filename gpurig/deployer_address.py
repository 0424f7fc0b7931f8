"""Prints this computer's public address as a firewall range: python -m gpurig.deployer_address SERVICE_URL"""

import http.client
import ipaddress
import sys
import urllib.request

from gpurig.base.problems import Refused, refuse


def look_up(service: str) -> str:
    try:
        with urllib.request.urlopen(service, timeout=20) as reply:
            return f"{ipaddress.IPv4Address(reply.read(64).decode().strip())}/32"
    except (OSError, ValueError, http.client.HTTPException) as error:
        fix = "Write your address in place of auto, or set network.addressService."
        message = f"{service} did not give an IPv4 address: {error}."
        raise refuse("download-failed", "network.sshFrom", message, fix) from None


if __name__ == "__main__":
    try:
        print(look_up(sys.argv[1]))
    except Refused as refused:
        sys.exit(f"error: {refused.handed_over()}")
