"""An address service on loopback, and the stand-in cloud's firewall."""

import http.server
import threading
from contextlib import contextmanager
from types import SimpleNamespace

from gpurig.base import paths

# A guest's port comes from the rehearsal section, which also switches the lookup off. This keeps the one alone.
_WITH_GUESTS_PORT = """
import sys
sys.path.insert(0, {root!r})
import gpurig.planner as planner
real = planner.plan_network
planner.plan_network = lambda *arguments: real(*arguments)._replace(ssh_port={port})
"""


@contextmanager
def address_service():
    """Gives its `replies` in turn, and then the last one for ever."""
    state = SimpleNamespace(replies=["203.0.113.1"])

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write((state.replies.pop(0) if state.replies[1:] else state.replies[0]).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}"
        yield state
        server.shutdown()


def use_guests_behind_the_firewall(project):
    main = project.folder / "__main__.py"
    main.write_text(_WITH_GUESTS_PORT.format(root=str(paths.ROOT), port=project.port) + main.read_text())


def let_in(project):
    [rule] = [project.cloud.get(one)["inputs"] for one in project.cloud.ids() if "firewalls/" in one or "sg-" in one]
    return rule.get("sourceRanges") or rule["ingress"][0]["cidrBlocks"]
