"""Greedy text generation with distilgpt2, with the cache and the token loop inside one DAG.

It needs the packages huggingface_hub and tokenizers, and downloads 350 MB on its first run.
"""

import argparse
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import launcher

MODEL = "distilbert/distilgpt2"


class Decoder:
    """A GPT-2 that fills the buffer "tokens", one position a round, after the prompt."""

    def __init__(self, weights: Path, config: Mapping[str, Any], length: int) -> None:
        self.graph = graph = launcher.Graph()
        self._config, self._length = config, length
        self._heads, self._width = config["n_head"], config["n_embd"] // config["n_head"]
        self._weight: Callable[[str], str] = lambda key: graph.file(weights, f"transformer.{key}")
        self._words = self._weight("wte.weight")
        for name, size in [("tokens", length), ("places", length), ("prompt", 1), ("at", 1)]:
            graph.buffer(size, "int64", name=name)
        graph.buffer(1, "bool", name="go", fill=1)
        graph.while_loop("go", self._step, max_rounds=length, id="generate")
        graph.output("tokens")
        graph.output("at")

    def generate(self, engine: launcher.Launcher, prompt: Sequence[int], **how: Any) -> list[int]:
        """The prompt and what follows it, up to the end-of-text token."""
        tokens = np.zeros(self._length, np.int64)
        tokens[: len(prompt)] = prompt
        inputs = {
            "tokens": tokens,
            "places": np.arange(self._length),
            "prompt": np.array([len(prompt)]),
        }
        result = engine.run(self.graph, inputs, **how)
        return [int(token) for token in result["tokens"][: result["at"][0] + 1]]

    def _layer(self, op: str, x: str, name: str, **fields: Any) -> str:
        parameters = self._weight(f"{name}.weight"), self._weight(f"{name}.bias")
        return self.graph.op(op, x, *parameters, id=name, **fields)

    def _norm(self, x: str, name: str) -> str:
        return self._layer("layer_norm", x, name, eps=self._config["layer_norm_epsilon"])

    def _attend(self, x: str, block: str, mask: str) -> str:
        op, heads = self.graph.op, self._heads
        mixed = op("reshape", self._layer("matmul", x, f"{block}.c_attn"), shape=[3 * heads, 1, -1])
        query, *new = (op("slice", mixed, start=i * heads, stop=(i + 1) * heads) for i in range(3))
        caches = [self.graph.buffer([heads, self._length, self._width]) for _ in new]
        keys, values = (
            op("put", cache, "at", part, axis=1, out=cache)
            for cache, part in zip(caches, new, strict=True)
        )
        scores = op("mul", op("matmul", query, keys, transpose_b=True), self._width**-0.5)
        shares = op("softmax", op("where", mask, scores, -np.inf))
        joined = op("reshape", op("matmul", shares, values), shape=[1, -1])
        return self._layer("matmul", joined, f"{block}.c_proj")

    def _step(self) -> None:
        op = self.graph.op
        word = op("take", self._words, op("take", "tokens", "at"), axis=0)
        x = op("add", word, op("take", self._weight("wpe.weight"), "at", axis=0))
        mask = op("less_equal", "places", "at")
        for block in (f"h.{i}" for i in range(self._config["n_layer"])):
            x = op("add", x, self._attend(self._norm(x, f"{block}.ln_1"), f"{block}.attn", mask))
            wide = self._layer("matmul", self._norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc")
            active = op("gelu", wide, approximate="tanh")
            x = op("add", x, self._layer("matmul", active, f"{block}.mlp.c_proj"))
        op("add", "at", 1, out="at")
        op("less", "at", self._length - 1, out="go")
        self.graph.branch(op("greater_equal", "at", "prompt"), lambda: self._choose(x), id="choose")

    def _choose(self, x: str) -> None:
        op = self.graph.op
        logits = op("matmul", self._words, op("reshape", self._norm(x, "ln_f"), shape=[-1]))
        token = op("argmax", logits, keepdims=True)
        op("put", "tokens", "at", token, out="tokens")
        op("logical_and", "go", op("not_equal", token, self._config["eos_token_id"]), out="go")


def main() -> None:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The quickest way to learn a language is")
    parser.add_argument("--tokens", type=int, default=20, help="how many to add")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()

    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    prompt = tokenizer.encode(arguments.prompt).ids
    length = len(prompt) + arguments.tokens
    if not 0 < len(prompt) < length <= config["n_positions"]:
        parser.error(f"give a prompt and some --tokens, {config['n_positions']} at most in all")
    decoder = Decoder(Path(hf_hub_download(MODEL, "model.safetensors")), config, length)
    print(tokenizer.decode(decoder.generate(launcher.Launcher(arguments.device), prompt)))


if __name__ == "__main__":
    main()
