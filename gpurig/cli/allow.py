"""`gpurig allow`: allows SSH from the user's current address."""

from gpurig import deployer_address
from gpurig.base.problems import refuse
from gpurig.base.secret import is_marker
from gpurig.catalog import catalog
from gpurig.cli.options import AsJson, Overrides, Rehearsal, Stack, load_anywhere
from gpurig.cli.output.report import reporting
from gpurig.clouds import cloud_named
from gpurig.engine.allow import allow_address, covers
from gpurig.engine.calls import engine_errors
from gpurig.state.target import Kind, Target


def allow(stack: Stack, overrides: Overrides = None, rehearsal: Rehearsal = False, as_json: AsJson = False) -> None:
    """Allow SSH from your current public IP address. Only the firewall changes."""
    with reporting(as_json, address=None, ssh_from=None, changes=None) as report:
        target = Target.of(load_anywhere(stack, overrides, report), rehearsal, allow_managed=True)
        if target.is_host:
            message = "gpurig does not manage the firewall of an existing host."
            raise refuse("unsupported", "machine.cloud", message, "Ask its administrator.")
        spec = target.file.spec
        if target.kind != Kind.BACKEND or spec.rehearsal:
            report.fields["changes"] = 0
            report.say("A local guest is reached over loopback, whatever your address is.")
            return
        network = spec.network
        if network.jump_host or not network.public_address:
            way = "the jump host" if network.jump_host else "your private network"
            fix = f"Write the address of {way} there, and run `gpurig up {target.name}`."
            message = f"SSH comes from {way}, and not from your public address."
            raise refuse("unsupported", "network.sshFrom", message, fix)
        address = deployer_address.look_up(network.address_service or catalog().address_service)
        with engine_errors():
            done = allow_address(target, network, address, report.say)
        if any(map(is_marker, network.ssh_from)):
            if not covers(done.after, done.address):
                message = "This list contains neither auto nor your address."
                raise refuse("invalid-value", "network.sshFrom", message, f"Add {address} to it.")
            # The state does not record which address is the secret, so all that the file does not show are hidden.
            shown = (done.address, *network.ssh_from)
            done = done._replace(before=[], after=[one if one in shown else "[secret]" for one in done.after])
        report.fields |= {"address": done.address, "ssh_from": done.after, "changes": done.changes}
        way = "kubectl" if cloud_named(spec.machine.cloud).manages_nodes else "SSH"
        if not done.changes:
            report.say(f"{way} from {done.address} is already allowed.")
            return
        dropped = [one for one in done.before if one not in done.after]
        ending = f", and no longer from {', '.join(dropped)}." if dropped else "."
        report.say(f"{way} from {done.address} is allowed{ending}")
