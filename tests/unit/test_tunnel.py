import socket

import pytest
from support.plans import refused_with

from gpurig.machine.tunnel import is_loopback, listeners, parse_forward, with_free_ports


@pytest.mark.parametrize("typed", ["0", "65536", "juptyer", "0.0.0.0:80:80", "1:", "80;id"])
def test_only_names_and_ports_are_taken(typed):
    with pytest.raises(ValueError, match="LOCAL:REMOTE"):
        parse_forward(typed)


def test_a_taken_port_moves_unless_it_was_named():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        [moved] = with_free_ports([parse_forward(str(port))] * 2, reserved=[port + 1])
        assert moved.remote == port
        assert moved.local > port + 1
        with refused_with("conflict", str(port)):
            with_free_ports([parse_forward(f"{port}:8888")])


def test_listeners_are_read_from_ss_and_from_a_macs_netstat():
    found = listeners(
        "State  Recv-Q Send-Q Local Address:Port Peer Address:Port\n"
        "LISTEN 0 128 0.0.0.0:22 0.0.0.0:*\n"
        "LISTEN 0 128 [::1]:8888 [::]:*\n"
        "tcp4 0 0 127.0.0.1.6006 *.* LISTEN\n"
        "tcp46 0 0 *.8080 *.* LISTEN\n"
        "tcp4 0 0 10.0.0.2.5000 10.0.0.3.443 ESTABLISHED\n"
    )
    assert {port: is_loopback(*at) for port, at in found.items()} == {22: False, 8888: True, 6006: True, 8080: False}
