"""Joins the connection that QEMU passes as standard input to a Unix socket: relay.py SOCKET"""

import contextlib
import socket
import sys
import threading


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    with socket.socket(fileno=0) as guest, socket.socket(socket.AF_UNIX) as server:
        server.connect(sys.argv[1])
        threading.Thread(target=_copy, args=(guest, server), daemon=True).start()
        _copy(server, guest)
