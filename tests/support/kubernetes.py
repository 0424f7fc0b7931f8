"""A real Kubernetes control plane on loopback: etcd, the API server, the Job controller and the scheduler.

Its one node is a record, tainted and labelled as GKE's GPU nodes are. A thread stands in for the kubelet: it runs a
Pod's own command in a network namespace, on a stand-in for the driver.
"""

import base64
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import yaml
from contract import tools
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gpurig.base import paths
from gpurig.gke.api import Kubernetes
from gpurig.gke.job import Failed
from gpurig.gke.kubeconfig import kubeconfig
from support.needs import need_program

TOKEN = "the-deployers-token"
PODS = "/api/v1/namespaces/default/pods"
_PACKAGES = [
    *("kubernetes-server==1.34.3", "kubernetes-client==1.34.3", "etcd"),
    *("cuda-nvcc-tools=12.9", "cuda-cudart-dev_linux-64=12.9"),
]
_POD_NETWORK = 'ip link set lo up mtu "$0" && ip route add default dev lo && mount -t sysfs sysfs /sys && exec "$@"'


@cache
def prefix():
    def make(folder):
        tools._fetch("Kubernetes", sys.executable, "-c", tools._FETCH, folder, *_PACKAGES)

    return tools.cached("kubernetes", _PACKAGES, make)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def until(condition):
    give_up = time.monotonic() + 180
    while not (found := condition()):
        assert time.monotonic() < give_up, "it never came true"
        time.sleep(0.2)
    return found


class Cluster:
    # How the next Pod finds its node.
    mtu, fault = 8896, ""

    def __init__(self, folder, cleanup):
        self.folder, self._cleanup, self.endpoint = folder, cleanup, f"127.0.0.1:{_free_port()}"
        self.pods_run = []
        self._build_driver()
        self._start_api_server()
        config = yaml.safe_load(kubeconfig("test", self.endpoint, self.certificate))
        config["users"][0]["user"] = {"token": TOKEN}
        (folder / "admin").write_text(yaml.safe_dump(config))
        common = ("--kubeconfig=admin", "--leader-elect=false", "--secure-port=0")
        self._start("kube-controller-manager", *common, "--controllers=job,garbagecollector,serviceaccount")
        self._start("kube-scheduler", *common)
        until(lambda: self.api.call("GET", "/api/v1/namespaces/default/serviceaccounts")["items"])

    def _start(self, program, *arguments):
        log = self._cleanup.enter_context((self.folder / f"{program}.log").open("w"))
        command = [prefix() / "bin" / program, *arguments]
        process = subprocess.Popen(command, cwd=self.folder, env={}, stdout=log, stderr=log)
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)

    def _start_api_server(self):
        store, peers = (f"http://127.0.0.1:{_free_port()}" for _ in range(2))
        clients = (f"--listen-client-urls={store}", f"--advertise-client-urls={store}")
        cluster = (f"--initial-advertise-peer-urls={peers}", f"--initial-cluster=default={peers}")
        self._start("etcd", *clients, f"--listen-peer-urls={peers}", *cluster)
        pem = (serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
        (self.folder / "key").write_bytes(ec.generate_private_key(ec.SECP256R1()).private_bytes(*pem))
        (self.folder / "tokens").write_text(f"{TOKEN},deployer,1,system:masters\nstranger,stranger,2\n")
        self._start(
            *("kube-apiserver", f"--etcd-servers={store}", "--cert-dir=certs", "--token-auth-file=tokens"),
            *("--bind-address=127.0.0.1", f"--secure-port={self.endpoint.partition(':')[2]}"),
            *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--authorization-mode=RBAC"),
            *("--service-account-key-file=key", "--service-account-signing-key-file=key"),
            *("--service-account-issuer=test", "--service-cluster-ip-range=10.8.0.0/20"),
            "--disable-admission-plugins=TaintNodesByCondition",
        )
        until((self.folder / "certs" / "apiserver.key").exists)
        self.certificate = base64.b64encode((self.folder / "certs" / "apiserver.crt").read_bytes()).decode()
        self.api = Kubernetes(self.endpoint, self.certificate, lambda: TOKEN, lambda line: None)
        until(lambda: "'default'" in str(self.api.call("GET", "/api/v1/namespaces")))
        # The strictest standard, which a user's cluster may enforce.
        default = self.api.call("GET", "/api/v1/namespaces/default")
        default["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] = "restricted"
        self.api.call("PUT", "/api/v1/namespaces/default", default)

    def _build_driver(self):
        source, library = paths.ROOT / "tests/standins/gke/driver.c", self.folder / "libcuda.so.1"
        headers = prefix() / "targets/x86_64-linux/include"
        subprocess.run([need_program("gcc"), "-shared", "-fPIC", "-I", headers, source, "-o", library], check=True)
        (self.folder / "libnvidia-ml.so.1").symlink_to(library)

    def add_node(self, gpus=2):
        room = {"cpu": "8", "memory": "32Gi", "pods": "110", "nvidia.com/gpu": str(gpus)}
        node = {
            "metadata": {"name": "node", "labels": {"cloud.google.com/gke-nodepool": "gpu"}},
            "spec": {"taints": [{"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}]},
            "status": {"capacity": room, "allocatable": room},
        }
        self.api.call("POST", "/api/v1/nodes", node)

    def remove_node(self):
        self.api.call("DELETE", "/api/v1/nodes")

    def be_the_kubelet(self, stop):
        while not stop.wait(0.2):
            for pod in self.api.call("GET", PODS, fieldSelector="spec.nodeName=node,status.phase=Pending")["items"]:
                status, path = self._run(pod["spec"]["containers"][0]), f"{PODS}/{pod['metadata']['name']}"
                with suppress(Failed):  # it was deleted meanwhile
                    self.api.call("PUT", f"{path}/status", self.api.call("GET", path) | {"status": status})

    def _run(self, container):
        self.pods_run.append(container)
        if self.fault == "preempted":
            self.fault = ""
            taken = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
            return {"phase": "Failed", "conditions": [taken]}
        report = self.folder / "termination-log"
        report.write_text("")
        within = {"python3": sys.executable, container["terminationMessagePath"]: str(report)}
        mounts = {"/usr/local/nvidia/lib64": "" if self.fault == "no-driver" else str(self.folder)}
        environment = {one["name"]: mounts.get(one["value"], one["value"]) for one in container["env"]}
        environment |= {"STANDIN_GPUS": container["resources"]["limits"]["nvidia.com/gpu"], "STANDIN_FAULT": self.fault}
        environment |= {"STANDIN_PTXAS": str(prefix() / "bin/ptxas"), "PATH": f"{os.defpath}:/sbin:/usr/sbin"}
        command = [need_program("unshare"), "--map-root-user", "--net", "--mount", "sh", "-c", _POD_NETWORK]
        command += [str(self.mtu), *(within.get(word, word) for word in container["command"])]
        (work := self.folder / "pod").mkdir(exist_ok=True)
        done = subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True, check=False)
        falls_back = done.returncode and container["terminationMessagePolicy"] == "FallbackToLogsOnError"
        end = {"exitCode": done.returncode, "message": report.read_text() or (done.stderr if falls_back else "")}
        state = {"name": container["name"], "image": container["image"], "state": {"terminated": end}}
        return {"phase": "Failed" if done.returncode else "Succeeded", "containerStatuses": [state]}


@contextmanager
def running(folder: Path):
    with ExitStack() as cleanup:
        cluster, stop = Cluster(folder, cleanup), threading.Event()
        kubelet = threading.Thread(target=cluster.be_the_kubelet, args=(stop,), daemon=True)
        kubelet.start()
        cleanup.callback(kubelet.join, 30)
        cleanup.callback(stop.set)
        yield cluster
