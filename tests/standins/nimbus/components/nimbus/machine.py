import pulumi

from ..machine import Access, Machine, public_key


def look_up(stack, spec, draft, offline):
    return offline


def declare(plan, key, opts, stack, head):
    return NimbusMachine(plan, key, opts)


class NimbusMachine(Machine):
    def __init__(self, plan, key, opts):
        super().__init__("gpurig:nimbus:Machine", plan.name, None, opts)
        inputs = {"type": plan.machine.type, "image": plan.machine.image, "sshKey": public_key(key)}
        outputs = {"address": None, "hostKey": None}
        child = pulumi.ResourceOptions(parent=self)
        server = pulumi.CustomResource("nimbus:index:Server", f"{plan.name}-vm", inputs | outputs, child)
        self.identity, self.private_address, self.prerequisites = server.id, server.address, [server]
        self.register_access(Access(server.address, 22, server.hostKey, key))
