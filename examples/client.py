#!/usr/bin/env python3
"""Submits a DAG to a running launcherd. Usage: client.py SOCKET"""

import json
import socket
import sys
from collections.abc import Iterator
from typing import Any

DAG = {
    "buffers": {"x": {"data": [1, 2, 3]}},
    "tasks": [
        {"id": "square", "op": "mul", "in": ["x", "x"], "out": "a"},
        {"id": "double", "op": "mul", "in": ["x", 2], "out": "b"},
        {"id": "join", "op": "add", "in": ["a", "b"], "out": "y"},
    ],
    "outputs": ["y"],
}


def submit(path: str, dag: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields the job's events. The last is a `job` or an `error` event."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        connection.sendall(json.dumps({"request": "submit", "dag": dag}).encode() + b"\n")
        with connection.makefile("rb") as lines:
            for line in lines:
                event = json.loads(line)
                yield event
                if event["event"] in ("job", "error"):
                    return
    raise ConnectionError("the daemon closed the connection")


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        for event in submit(sys.argv[1], DAG):
            if event["event"] == "task":
                print(event["task"], event["state"])
            elif "outputs" in event:
                print("y =", event["outputs"]["y"]["data"])
            elif event["event"] != "accepted":
                sys.exit(event.get("message", "the job was cancelled"))
    except OSError as error:
        sys.exit(f"{sys.argv[1]}: {error}")


if __name__ == "__main__":
    main()
