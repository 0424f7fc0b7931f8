"""A server that another provider creates in the user's own Pulumi program; see `GpuHost`."""

from gpurig.clouds.interface import Cloud


class Server(Cloud):
    title = "Another provider's server"
    components = ".server"
    keys = frozenset(("network.sshKeys", "network.jumpHost"))
    uses_declared_servers = True
