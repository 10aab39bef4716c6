"""The daemon under `ulimit -v` of 1 GB."""

import json
import resource
import socket

import pytest
from package_support import DAG, daemon_on


@pytest.fixture
def ask(tmp_path):
    """Sends pieces of one line, and gives the last event of the answer."""

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))

    with (
        daemon_on("cpu", tmp_path, "--max-line-mib", "2048", preexec_fn=cap) as path,
        socket.socket(socket.AF_UNIX) as connection,
    ):
        connection.settimeout(60)
        connection.connect(str(path))
        events = map(json.loads, connection.makefile())

        def send(*pieces):
            for piece in (*pieces, b"\n"):
                connection.sendall(piece)
            return next(event for event in events if event["event"] not in ("accepted", "task"))

        yield send


def expect_jobs_to_run(ask):
    for _ in range(20):
        assert ask(json.dumps({"request": "submit", "dag": DAG}).encode())["state"] == "done"


def test_a_request_too_long_for_the_memory_is_refused(ask):
    expect_jobs_to_run(ask)
    assert ask(*[b"x" * 10**7] * 100)["code"] == "out_of_memory"
    expect_jobs_to_run(ask)


def test_too_many_tasks_in_a_request_are_refused_by_the_limit(ask):
    expect_jobs_to_run(ask)
    tasks = b'{"op":"neg"},' * 4_000_000 + b'{"op":"neg"}'
    refusal = ask(b'{"request":"submit","dag":{"tasks":[', tasks, b']},"id":"late"}')
    assert (refusal["code"], refusal["id"]) == ("limit_exceeded", "late")
