"""Stand-ins for a connection's ssh, and the real one's command line."""

from contextlib import nullcontext

from gpurig.remote.ssh import Access, Connection

NOWHERE = Access("nowhere.invalid")


def replace_ssh(monkeypatch, command_line):
    """Every connection runs this program, with the remote command as its last argument."""
    monkeypatch.setattr(Connection, "command_line", lambda *_, **__: nullcontext(command_line))


def ssh_command(stored):
    """Yields the command line for a machine's `access` output."""
    return Connection(Access.read(stored)).command_line(terminal=True)
