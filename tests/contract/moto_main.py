"""Serves moto on loopback until its input ends, and prints the port. It runs in the tools' own environment.

Each line of input, `REGION AMI PARAMETER...`, writes public SSM parameters, which the API lets nobody do.
"""

import logging
import runpy
import sys
from datetime import UTC, datetime
from pathlib import Path

from moto.core import DEFAULT_ACCOUNT_ID
from moto.server import ThreadedMotoServer
from moto.ssm.models import Parameter, ssm_backends

runpy.run_path(str(Path(__file__).with_name("moto_gaps.py")))
logging.getLogger("werkzeug").setLevel(logging.ERROR)
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
for line in sys.stdin:
    region, image, *names = line.split()
    for name in names:
        parameter = Parameter(DEFAULT_ACCOUNT_ID, name, image, "String", None, None, None, datetime.now(UTC), 1, "text")
        ssm_backends[DEFAULT_ACCOUNT_ID][region]._parameters[name].append(parameter)
    print("written", flush=True)
