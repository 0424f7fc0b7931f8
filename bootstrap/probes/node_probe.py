"""The end of the cluster's probe that runs on each node, as a Ray actor. It listens on the private address only."""

import contextlib
import importlib
import json
import os
import socket
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

# From linux/in.h; Python has no names for them.
IP_MTU_DISCOVER, IP_PMTUDISC_PROBE = 10, 3
IP_AND_UDP_HEADERS = 28
STREAMS, SENDING_SECONDS, PATIENCE_SECONDS = 4, 1.0, 10
ALL_REDUCE_SECONDS = 300


class Node:
    def __init__(self) -> None:
        self.cluster = json.loads(Path(os.environ["GPURIG_CLUSTER"]).read_text())
        self.address = self.cluster["nodes"][self.cluster["rank"]]["address"]

    def describe(self, module: str) -> dict[str, Any]:
        if module:
            importlib.import_module(module)
        names = {}
        for node in self.cluster["nodes"]:
            with contextlib.suppress(OSError):
                names[node["name"]] = socket.gethostbyname(node["name"])
        mtu = int(Path("/sys/class/net", self.cluster["interface"], "mtu").read_text())
        return {"rank": self.cluster["rank"], "gpus": self.cluster["gpus"], "names": names, "mtu": mtu}

    def listen(self) -> tuple[int, int]:
        """Returns the ports for `delivers` and for `send`."""
        datagrams, streams = socket.socket(type=socket.SOCK_DGRAM), socket.create_server((self.address, 0))
        datagrams.bind((self.address, 0))
        threading.Thread(target=_acknowledge, args=(datagrams,), daemon=True).start()
        for _ in range(STREAMS):
            threading.Thread(target=_drain, args=(streams,), daemon=True).start()
        return datagrams.getsockname()[1], streams.getsockname()[1]

    def delivers(self, address: str, port: int, size: int) -> bool:
        """Whether a packet of this size, which may not fragment, arrives whole."""
        with socket.socket(type=socket.SOCK_DGRAM) as link:
            link.setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE)
            link.settimeout(1)
            link.connect((address, port))
            for _ in range(5):
                with contextlib.suppress(OSError):
                    link.send(bytes(size - IP_AND_UDP_HEADERS))
                    if int(link.recv(16)) == size - IP_AND_UDP_HEADERS:
                        return True
        return False

    def send(self, address: str, port: int) -> float:
        """Bytes a second, as counted by the receiver."""
        began = time.perf_counter()
        with ThreadPoolExecutor(STREAMS) as pool:
            received = sum(pool.map(_pour, [(address, port)] * STREAMS))
        return received / (time.perf_counter() - began)

    def start_all_reduce(self, environment: str, script: str, backend: str, processes: int) -> None:
        self.folder = tempfile.TemporaryDirectory(prefix="gpurig-")
        Path(self.folder.name, "probe.py").write_text(script)
        nodes = self.cluster["nodes"]
        command = ["timeout", "--kill-after=40", str(ALL_REDUCE_SECONDS), "run-in", environment, "torchrun"]
        command += [f"--nnodes={len(nodes)}", f"--node_rank={self.cluster['rank']}", f"--nproc_per_node={processes}"]
        command += [f"--master_addr={nodes[0]['name']}", f"--master_port={self.cluster['ports']['all-reduce']}"]
        # Ray hides the GPUs from an actor that has reserved none. Reserving would wait for the user's work to end.
        variables = {key: value for key, value in os.environ.items() if key != "CUDA_VISIBLE_DEVICES"}
        with Path(self.folder.name, "log").open("wb") as log:
            self.torchrun = subprocess.Popen(
                [*command, "probe.py", backend], cwd=self.folder.name, env=variables, stdout=log, stderr=log
            )

    def all_reduce_so_far(self) -> tuple[int | None, str]:
        return self.torchrun.poll(), Path(self.folder.name, "log").read_text(errors="replace")[-100_000:]

    def end_all_reduce(self) -> None:
        self.torchrun.terminate()
        self.torchrun.wait()
        self.folder.cleanup()


def _acknowledge(link: socket.socket) -> None:
    while True:
        data, sender = link.recvfrom(65535)
        link.sendto(b"%d" % len(data), sender)


def _drain(server: socket.socket) -> None:
    room, total = bytearray(2**20), 0
    with server.accept()[0] as link:
        while count := link.recv_into(room):
            total += count
        link.sendall(b"%d" % total)


def _pour(peer: tuple[str, int]) -> int:
    with socket.create_connection(peer, PATIENCE_SECONDS) as link:
        data, deadline = bytes(2**20), time.monotonic() + SENDING_SECONDS
        while time.monotonic() < deadline:
            link.sendall(data)
        link.shutdown(socket.SHUT_WR)
        return int(link.recv(32))
