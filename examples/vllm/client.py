"""Asks a model server one question, and prints the answer as it comes. It needs only Python.

Run it on your own computer, while `gpurig tunnel gcp-l4-vllm llm` is open in another terminal.
"""

import argparse
import json
import sys
import urllib.error
import urllib.request

# The tunnel is on this computer, so a proxy from the environment must not be used.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def request(url, body=None):
    data = json.dumps(body).encode() if body else None
    return OPENER.open(urllib.request.Request(url, data, {"Content-Type": "application/json"}), timeout=300)


def ask(api, question):
    """Yields the pieces of the answer of the server's first model."""
    with request(f"{api}/models") as response:
        model = json.load(response)["data"][0]["id"]
    body = {"model": model, "messages": [{"role": "user", "content": question}], "max_tokens": 512, "stream": True}
    with request(f"{api}/chat/completions", body) as response:
        for line in response:
            if line.startswith(b"data: {"):
                event = json.loads(line.removeprefix(b"data: "))
                if "error" in event:
                    sys.exit(f"\nThe server failed: {event['error']}")
                yield from (choice["delta"].get("content") or "" for choice in event["choices"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="In one sentence, what is a GPU?")
    parser.add_argument("--port", type=int, default=8000, help="the local port that `gpurig tunnel` prints")
    arguments = parser.parse_args()
    try:
        for piece in ask(f"http://127.0.0.1:{arguments.port}/v1", arguments.question):
            print(piece, end="", flush=True)
    except urllib.error.HTTPError as error:
        sys.exit(f"The server answered with status {error.code}: {error.read().decode(errors='replace')}")
    except OSError as error:
        sys.exit(f"No answer on port {arguments.port}: {error}. Is `gpurig tunnel` open, and the service healthy?")
    print()


if __name__ == "__main__":
    main()
