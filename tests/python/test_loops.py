"""Loops and branches in DAG files and in Python, and the examples that use them."""

import json
import socket
import subprocess
import sys

import numpy as np
import pytest
from package_support import daemon_on
from test_files import ROOT, ctl

import launcher

EXAMPLES = ROOT / "examples/loops"
BUFFERS = {"n": {"dtype": "int64", "data": 0}, "go": {"data": True}, "pair": {"shape": [2]}}
COUNT = {"op": "add", "in": ["n", 1], "out": "n"}


def dag_of(*tasks, outputs=("n",)):
    return {"buffers": BUFFERS, "tasks": tasks, "outputs": outputs}


def test_a_graph_takes_functions_as_bodies(each_engine, mode):
    graph = launcher.Graph()
    total, step, go = graph.buffer([], "int64"), graph.buffer([], "int64"), graph.buffer([], fill=1)

    def add(amount):
        graph.op("add", total, amount, out=total)

    def body():
        graph.op("add", step, 1, out=step)
        late = graph.op("greater", step, 3)
        graph.branch(late, lambda: graph.repeat(10, lambda: add(step)), lambda: add(-1))
        graph.op("cast", graph.op("less", step, 5), dtype="float32", out=go)

    graph.while_loop(go, body, max_rounds=5, id="steps")
    with pytest.raises(ZeroDivisionError):
        graph.repeat(2, lambda: (add(1), 1 / 0))
    graph.output(total, "total")
    result = each_engine.run(graph, mode=mode)
    assert (result["total"], result.rounds) == (87, {"steps": 5})


def test_each_body_has_names_and_an_order_of_its_own(each_engine, mode):
    def times(factor):
        return [
            {"id": "use", "op": "add", "in": ["n", "mine"], "out": "n", "after": "make"},
            {"id": "make", "op": "mul", "in": ["n", factor], "out": "mine"},
        ]

    flip = {"op": "logical_not", "in": "go", "out": "go"}
    branch = {"op": "if", "condition": "go", "then": times(1), "else": times(2)}
    dag = dag_of(COUNT, {"op": "repeat", "times": 3, "tasks": [branch, flip]}, *times(4))
    assert each_engine.run(launcher.Graph.load(dag), mode=mode)["n"] == 2 * 3 * 2 * 5


MAKE, USE = {"op": "neg", "in": "n", "out": "m"}, {"op": "neg", "in": "m", "out": "k"}


@pytest.mark.parametrize(
    ("tasks", "problem"),
    [
        ([{"op": "while", "condition": "go", "tasks": []}], 'while needs "max_rounds"'),
        ([{"op": "repeat", "times": -1, "tasks": []}], '"times" cannot be -1'),
        ([{"op": "repeat", "times": 1, "task": []}], '(did you mean "tasks"?)'),
        ([{"op": "whlie", "tasks": []}], '(did you mean "while"?)'),
        ([{"op": "if", "condition": "pair", "then": []}], "must have one element"),
        ([{"op": "if", "condition": "og", "then": []}], 'reads "og", which nothing declares'),
        ([{"op": "if", "condition": "go", "then": [MAKE]}, USE], "makes for its own use"),
        ([{"op": "if", "condition": "go", "then": [USE, MAKE]}], 'before task "neg#1" creates it'),
        ([COUNT, {"op": "repeat", "times": 1, "tasks": [MAKE | {"after": "add#0"}]}], "not a task"),
    ],
)
def test_a_wrong_loop_is_refused_with_its_cause(tasks, problem):
    with pytest.raises(launcher.Error) as refusal:
        launcher.Graph.load(dag_of(*tasks))
    assert problem in refusal.value.message
    assert refusal.value.message.count("dag:") == 1


def test_a_timeout_ends_a_loop_and_its_progress_is_sent(tmp_path):
    wait = {"op": "delay", "us": 1000}
    dag = dag_of({"id": "long", "op": "repeat", "times": 9000, "tasks": [wait, COUNT]})
    request = {"request": "submit", "dag": dag, "timeout_ms": 900, "progress": True}
    with daemon_on("auto", tmp_path) as path, socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(path))
        connection.sendall(json.dumps(request).encode())
        connection.shutdown(socket.SHUT_WR)
        _, *progress, task, job = (json.loads(line) for line in connection.makefile())
    assert (task["state"], job["code"]) == ("cancelled", "timeout")
    assert {(it["event"], it["task"], it["limit"]) for it in progress} == {
        ("progress", "long", 9000)
    }
    assert progress[-1]["rounds"] <= task["rounds"] < 9000


def test_a_client_may_give_an_undeclared_input_to_a_body(tmp_path):
    add = {"op": "add", "in": ["n", "step"], "out": "n"}
    dag = dag_of({"op": "repeat", "times": 3, "tasks": [add]})
    with daemon_on("cpu", tmp_path) as path, launcher.Client(path) as client:
        assert client.run(dag, {"step": np.int64(5)})["n"] == 15


def test_the_plan_shows_a_body_and_leaves_out_a_views_copy():
    flat = {"op": "reshape", "in": "x", "out": "flat", "shape": -1}
    body = [flat, {"op": "sum", "in": "flat", "out": "s"}]
    dag = {
        "buffers": {"x": {"shape": [1024, 512]}},
        "tasks": [{"op": "repeat", "times": 9, "tasks": body}],
    }
    plan = json.loads(ctl("plan", "-", "--json", text=json.dumps(dag).encode()).stdout)
    assert [task["op"] for task in plan["tasks"][0]["bodies"][0]["tasks"]] == ["reshape", "sum"]
    assert plan["peak_bytes"] == 1024 * 512 * 4 + 256
    assert b"body of repeat#0: 2 tasks" in ctl("plan", "-", text=json.dumps(dag).encode()).stdout
    drawing = ctl("plan", "-", "--dot", text=json.dumps(dag).encode()).stdout
    assert b"t0b0t0 -> t0b0t1;\n  }\n  t0 -> t0b0t0" in drawing


def test_conjugate_gradients_agree_with_numpy(each_engine, mode):
    random = np.random.default_rng(0)
    m, b = random.normal(size=(512, 256)), random.normal(size=256)
    graph = launcher.Graph.load(EXAMPLES / "conjugate-gradients.json")
    for fusion in ["off", "on"]:
        result = each_engine.run(graph, {"m": m, "b": b}, mode=mode, fusion=fusion)
        np.testing.assert_allclose(result["x"], np.linalg.solve(m.T @ m, b), atol=1e-10)
        assert 20 < result.rounds["solve"] < 256
        assert result.warnings == []


def test_gpt2_gives_the_tokens_of_transformers():
    transformers = pytest.importorskip("transformers")
    name, prompt = "distilbert/distilgpt2", "The quickest way to learn a language is"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForCausalLM.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    tokens = model.generate(
        **tokenizer(prompt, return_tensors="pt"), max_new_tokens=8, do_sample=False
    )
    command = [sys.executable, EXAMPLES / "gpt2.py", prompt, "--tokens", "8"]
    assert subprocess.check_output(command, text=True) == tokenizer.decode(tokens[0]) + "\n"


def test_mistakes_with_bodies_in_python_are_named():
    graph, made = launcher.Graph(), []
    x = graph.buffer([], name="x")
    graph.repeat(2, lambda: made.append(graph.op("add", x, 1)))
    mistakes = {
        "write it to an earlier buffer with out=": lambda: graph.output(made[0]),
        "times is a whole number": lambda: graph.repeat(1e3, lambda: None),
        "a body is a function": lambda: graph.repeat(1, "x"),
        r"known by its name, not as \[0, 1\]": lambda: graph.op("take", x, [0, 1]),
        "cannot be an output": lambda: graph.repeat(1, lambda: graph.output(graph.op("neg", x))),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(launcher.Error, match=message):
            mistake()
    graph.branch(x, None, lambda: graph.op("add", x, 5, out=x))
    graph.output(x)
    assert dict(launcher.Launcher("cpu").run(graph).outputs) == {"x": 5}
