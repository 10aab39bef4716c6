"""Models of fixed shapes with random weights, for torch_models.py.

Each is given `prepare`, which is torch.compile or does nothing, and returns a plain call.
"""

import itertools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Prepare = Callable[[Any], Any]
Call = Callable[[], Any]
MODELS: dict[str, Callable[[Prepare], Call]] = {}


def _model(build: Callable[[Prepare], Call]) -> Callable[[Prepare], Call]:
    def seeded(prepare: Prepare) -> Call:
        torch.manual_seed(0)
        with torch.device("cuda"):
            return build(prepare)

    MODELS[build.__name__] = seeded
    return build


def _inference(prepare: Prepare, function: Any, *inputs: Tensor) -> Call:
    prepared = prepare(function)
    return torch.no_grad()(lambda: prepared(*inputs))


def _training(prepare: Prepare, model: nn.Module, x: Tensor, labels: Tensor) -> Call:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True, capturable=True)
    optimizer._warned_capturable_if_run_uncaptured = True
    loss_of = prepare(lambda: F.cross_entropy(model(x).flatten(0, -2), labels))

    def step() -> Any:
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def _network(*widths: int) -> nn.Sequential:
    layers = [(nn.Linear(a, b), nn.ReLU()) for a, b in itertools.pairwise(widths)]
    return nn.Sequential(*[it for pair in layers for it in pair][:-1])


@_model
def text_encoder(prepare: Prepare) -> Call:
    """The size of MiniLM, on one sentence."""
    from transformers import BertConfig, BertModel

    config = BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    model = BertModel(config).eval()
    return _inference(prepare, lambda ids: model(ids)[0], torch.randint(1000, (1, 32)))


@_model
def gpt2(prepare: Prepare) -> Call:
    """All 12 layers, on 32 tokens."""
    from transformers import GPT2Config, GPT2LMHeadModel

    model, ids = GPT2LMHeadModel(GPT2Config()).eval(), torch.randint(1000, (1, 32))
    return _inference(prepare, lambda ids: model(ids, use_cache=False).logits, ids)


class _DecoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, length: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.RMSNorm(width, 1e-5) for _ in range(2))
        self.q, self.k, self.v, self.o = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(width, 3 * width, bias=False) for _ in range(2))
        self.down = nn.Linear(3 * width, width, bias=False)
        self.keys, self.values = (
            nn.Buffer(torch.randn(1, heads, length, width // heads)) for _ in "kv"
        )

    def forward(self, x: Tensor, position: Tensor) -> Tensor:
        y = self.norms[0](x)
        q, k, v = (it(y).view(1, self.keys.shape[1], 1, -1) for it in (self.q, self.k, self.v))
        self.keys.index_copy_(2, position, k)
        self.values.index_copy_(2, position, v)
        x = x + self.o(F.scaled_dot_product_attention(q, self.keys, self.values).view(x.shape))
        y = self.norms[1](x)
        result: Tensor = x + self.down(F.silu(self.gate(y)) * self.up(y))
        return result


@_model
def one_token(prepare: Prepare) -> Call:
    """A step of an 8-layer decoder with a cache, in bfloat16."""
    layers = nn.ModuleList(_DecoderLayer(1024, 16, 128) for _ in range(8)).bfloat16()

    def step(x: Tensor, position: Tensor) -> Tensor:
        for layer in layers:
            x = layer(x, position)
        return x

    return _inference(prepare, step, torch.randn(1, 1024).bfloat16(), torch.tensor([100]))


def _image_model(prepare: Prepare, name: str, **options: Any) -> Call:
    from torchvision import models

    return _inference(
        prepare, models.get_model(name, **options).eval(), torch.randn(1, 3, 224, 224)
    )


@_model
def mobilenet(prepare: Prepare) -> Call:
    return _image_model(prepare, "mobilenet_v3_small")


@_model
def googlenet(prepare: Prepare) -> Call:
    return _image_model(prepare, "googlenet", aux_logits=False, init_weights=False)


@_model
def vit(prepare: Prepare) -> Call:
    """The size of DeiT-tiny."""
    import timm

    model = timm.create_model("deit_tiny_patch16_224").eval()
    return _inference(prepare, model, torch.randn(1, 3, 224, 224))


@_model
def recommender(prepare: Prepare) -> Call:
    """26 tables, and the products of their entries."""
    tables = nn.ModuleList(nn.Embedding(10000, 64) for _ in range(26))
    bottom, top = _network(13, 512, 256, 64), _network(64 + 27 * 27, 512, 256, 1)

    def score(dense: Tensor, ids: Tensor) -> Any:
        x = bottom(dense)
        entries = torch.stack([x, *(table(ids[i]) for i, table in enumerate(tables))], 1)
        return top(torch.cat([x, (entries @ entries.mT).flatten(1)], 1)).sigmoid()

    return _inference(prepare, score, torch.randn(64, 13), torch.randint(10000, (26, 64)))


@_model
def recurrent(prepare: Prepare) -> Call:
    """24 steps of a GRU that is written out."""
    from_input, from_state = nn.Linear(128, 768), nn.Linear(256, 768)

    def run(xs: Tensor, h: Tensor) -> Tensor:
        for x in xs:
            (xr, xz, xn), (hr, hz, hn) = from_input(x).chunk(3, 1), from_state(h).chunk(3, 1)
            z = torch.sigmoid(xz + hz)
            h = (1 - z) * torch.tanh(xn + torch.sigmoid(xr + hr) * hn) + z * h
        return h

    return _inference(prepare, run, torch.randn(24, 16, 128), torch.zeros(16, 256))


@_model
def ensemble(prepare: Prepare) -> Call:
    members = nn.ModuleList(_network(32, 200, 200, 200, 16) for _ in range(12))
    return _inference(
        prepare, lambda x: torch.stack([it(x) for it in members]).mean(0), torch.randn(64, 32)
    )


@_model
def mlp_training(prepare: Prepare) -> Call:
    model = _network(784, 256, 256, 256, 10)
    return _training(prepare, model, torch.randn(64, 784), torch.randint(10, (64,)))


@_model
def encoder_training(prepare: Prepare) -> Call:
    layers = [
        nn.TransformerEncoderLayer(128, 4, 512, dropout=0, batch_first=True) for _ in range(3)
    ]
    model = nn.Sequential(*layers, nn.Linear(128, 100))
    return _training(prepare, model, torch.randn(8, 32, 128), torch.randint(100, (256,)))
