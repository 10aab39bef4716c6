"""Ordinary PyTorch programs, written with no thought of the launcher, for torch_real.py.

Each is given `wrap`, which it applies once, and returns a function that takes a call's number.
Weights are random. The first three need transformers, and the last torchvision.
"""

import itertools
import random
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Wrap = Callable[[Any], Any]
Program = Callable[[int], Any]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def _length(call: int, least: int, most: int) -> int:
    return random.Random(call).randint(least, most)


def _tokens(rows: int, length: int) -> dict[str, Tensor]:
    """A batch whose first row has been padded."""
    mask = torch.ones(rows, length, dtype=torch.int64, device=DEVICE)
    mask[0, length - 3 :] = rows == 1
    ids = torch.randint(3, 1000, (rows, length), device=DEVICE)
    return {"input_ids": ids, "attention_mask": mask}


def _network(*widths: int) -> nn.Sequential:
    layers = [it for pair in itertools.pairwise(widths) for it in (nn.Linear(*pair), nn.SiLU())]
    return nn.Sequential(*layers[:-1]).to(DEVICE)


def chat(wrap: Wrap) -> Program:
    """A Qwen2 of 8 layers samples 16 tokens with generate()."""
    from transformers import AutoModelForCausalLM, Qwen2Config

    sizes: dict[str, Any] = {"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 8}
    config = Qwen2Config(vocab_size=1000, num_attention_heads=8, num_key_value_heads=2, **sizes)
    model = wrap(AutoModelForCausalLM.from_config(config).to(DEVICE).eval())
    options = {"min_new_tokens": 16, "max_new_tokens": 16, "do_sample": True, "pad_token_id": 0}
    return lambda call: model.generate(**_tokens(1, _length(call, 8, 40)), **options)


def fine_tuning(wrap: Wrap) -> Program:
    """A DistilBERT step on padded batches: AdamW, a schedule, clipping, and loss.item()."""
    from transformers import AutoModelForSequenceClassification, DistilBertConfig

    config = DistilBertConfig(vocab_size=1000, dim=384, hidden_dim=1536)
    model = AutoModelForSequenceClassification.from_config(config).to(DEVICE).train()
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 0.1, total_iters=1000)

    def step(batch: dict[str, Tensor]) -> float:
        loss = model(**batch, labels=batch["input_ids"][:, 0] % 2).loss
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        return float(loss.item())

    fast = wrap(step)
    return lambda call: fast(_tokens(8, _length(call, 16, 80)))


def sentence_embeddings(wrap: Wrap) -> Program:
    """A RoBERTa of 6 layers on padded batches of any length."""
    from transformers import AutoModel, RobertaConfig

    sizes: dict[str, Any] = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
    model = wrap(AutoModel.from_config(RobertaConfig(vocab_size=1000, **sizes)).to(DEVICE).eval())
    return torch.no_grad()(lambda call: model(**_tokens(4, _length(call, 8, 120))).pooler_output)


def autoencoder(wrap: Wrap) -> Program:
    """A variational autoencoder's step, with a weight that grows and losses that are logged."""
    encoder, decoder = _network(784, 400, 200, 40), _network(20, 200, 400, 784)
    optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()])
    log: list[float] = []

    def step(images: Tensor) -> float:
        mean, spread = encoder(images).chunk(2, 1)
        guess = decoder(mean + torch.randn_like(mean) * (spread / 2).exp())
        divergence = (mean.square() + spread.exp() - spread - 1).sum(1).mean() / 2
        error = F.binary_cross_entropy_with_logits(guess, images, reduction="sum") / len(images)
        optimizer.zero_grad()
        (error + min(len(log) / 1000, 1) * divergence).backward()
        optimizer.step()
        log.append(error.item())
        return log[-1]

    fast = wrap(step)
    return lambda _: fast(torch.rand(128, 784, device=DEVICE))


def q_learning(wrap: Wrap) -> Program:
    """Eight updates of a double Q-network from a replay buffer, with a moving target."""
    online, target = _network(16, 256, 256, 6), _network(16, 256, 256, 6)
    optimizer = torch.optim.Adam(online.parameters(), 1e-4)
    states, rewards = torch.randn(4097, 16, device=DEVICE), torch.randn(4096, device=DEVICE)
    actions = torch.randint(6, (4096, 1), device=DEVICE)

    def learn() -> Tensor:
        for _ in range(8):
            rows = torch.randint(4096, (256,), device=DEVICE)
            with torch.no_grad():
                best = online(states[rows + 1]).argmax(1, keepdim=True)
                goal = rewards[rows] + 0.99 * target(states[rows + 1]).gather(1, best)[:, 0]
            loss = F.smooth_l1_loss(online(states[rows]).gather(1, actions[rows])[:, 0], goal)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            for theirs, ours in zip(target.parameters(), online.parameters(), strict=True):
                theirs.data.lerp_(ours.data, 0.005)
        return loss.detach()

    fast = wrap(learn)
    return lambda _: fast()


def translation(wrap: Wrap) -> Program:
    """A recurrent decoder with attention is trained word by word, on sentences of any length."""
    embed, cell = nn.Embedding(1000, 256), nn.GRUCell(512, 256)
    parts = nn.ModuleList(
        [embed, cell, attend := nn.Linear(256, 256), emit := nn.Linear(256, 1000)]
    )
    optimizer = torch.optim.RMSprop(parts.to(DEVICE).parameters(), 1e-5)

    def step(source: Tensor, wanted: Tensor) -> Tensor:
        memory, losses = embed(source), []
        state, word = memory.mean(1), wanted[:, 0]
        for next_word in wanted.T[1:]:
            weights = torch.bmm(memory, attend(state)[:, :, None]).softmax(1)
            state = cell(torch.cat([embed(word), (weights * memory).sum(1)], 1), state)
            losses.append(F.cross_entropy(scores := emit(state), next_word))
            word = next_word if random.random() < 0.5 else scores.argmax(1)
        optimizer.zero_grad()
        (loss := torch.stack(losses).mean()).backward()
        optimizer.step()
        return loss.detach()

    fast = wrap(step)
    return lambda call: fast(*(_tokens(32, _length(call + i, 6, 30))["input_ids"] for i in (0, 1)))


def experts(wrap: Wrap) -> Program:
    """Four layers of eight experts. Each takes the rows that chose it, so shapes follow values."""
    layers = [(_network(256, 8), [_network(256, 512, 256) for _ in range(8)]) for _ in range(4)]

    @torch.no_grad()
    def forward(x: Tensor) -> Tensor:
        for router, choices in layers:
            share, chosen = router(x).softmax(1).max(1)
            mixed = torch.zeros_like(x)
            for number, expert in enumerate(choices):
                (rows,) = torch.where(chosen == number)
                mixed.index_add_(0, rows, expert(x[rows]) * share[rows, None])
            x = F.layer_norm(x + mixed, [256])
        return x

    fast = wrap(forward)
    return lambda _: fast(torch.randn(256, 256, device=DEVICE))


def solver(wrap: Wrap) -> Program:
    """Conjugate gradients, which read the residual in every round."""
    noise = torch.randn(1024, 1024, device=DEVICE) / 32
    matrix = noise @ noise.T + 0.3 * torch.eye(1024, device=DEVICE)

    def solve(rest: Tensor) -> Tensor:
        x, direction, size = torch.zeros_like(rest), rest, rest @ rest
        while size > 1e-6:
            image = matrix @ direction
            stride = size / (direction @ image)
            x, rest = x + stride * direction, rest - stride * image
            size, earlier = rest @ rest, size
            direction = rest + size / earlier * direction
        return x

    fast = wrap(solve)
    return lambda _: fast(torch.randn(1024, device=DEVICE))


def classifier(wrap: Wrap) -> Program:
    """A MobileNet V3 on one image at a time. This one can be replayed whole."""
    from torchvision import models

    model = wrap(models.mobilenet_v3_large().to(DEVICE).eval())
    return torch.no_grad()(lambda _: model(torch.randn(1, 3, 224, 224, device=DEVICE)))


PROGRAMS: tuple[Callable[[Wrap], Program], ...] = (
    *(chat, fine_tuning, sentence_embeddings, autoencoder, q_learning),
    *(translation, experts, solver, classifier),
)
