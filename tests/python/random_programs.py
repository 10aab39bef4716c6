"""Writes random PyTorch programs from a seed, as source text.

A program is a class whose `call` mixes operators, views, writes in place, value reads, Python state
and hooks, and whose `between` changes that state from one call to the next. Every tensor in it is
4 by 4, so any statement can follow any other.
"""

import random

_HEAD = """
import collections
import torch
from torch import nn

GAIN = 1.0

class Program:
    shared = 0.5

    def __init__(self, device):
        self.net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.LeakyReLU()).to(device)
        self.other = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.25)).to(device)
        self.optimizer = torch.optim.SGD(self.other.parameters(), 0.01, momentum=0.5)
        self.buffer, self.kept = torch.randn(2, 4, 4, device=device).unbind()
        self.index = torch.tensor([2, 0, 3, 1], device=device)
        self.options = {"scale": 1.0, "flag": True, "order": [0, 1]}
        self.layers = collections.OrderedDict(a=torch.tanh, b=torch.cos)
        self.count, self.log, self.hooks = 0, [], []

    def parameters(self):
        return [*self.net.parameters(), *self.other.parameters()]
"""
# In each, {a} and {b} are earlier tensors, and {new} is the one that it defines.
_PURE = [
    "{new} = {a} * 0.5 + {b}",
    "{new} = ({a} @ {b}).tanh()",
    "{new} = torch.where({a} > 0, {a}, {b}.sin())",
    "{new} = {a}.softmax(-1) - {b}.mean(0, keepdim=True)",
    "{new} = torch.cat([{a}[:2], {b}[2:]])",
    "{new} = {a}[self.index] + torch.rand_like({b})",
    "{new} = {a}.t()",
    "{new} = {a}[0].expand(4, 4)",
    "{new} = {a}.detach()",
    "{new} = {a}.clone(); {new}[1:3].mul_({b}[:2])",
    "{new} = {a} + 1; {new}.t()[0] = {b}[3]; {new}[2, 2] = 0.25",
    "{new} = {a} * torch.tensor([1.0, 0.5, -1, 2], device={a}.device)",
    "{new} = self.net({a})",
    "{new} = self.other({a})",
    "{new} = {a} * self.options['scale'] + GAIN * self.shared",
    "{new} = {a}.relu() if self.options['flag'] else {b}.neg()",
    "{new} = [{a}, {b}][self.options['order'][0]] + self.kept",
    "{new} = {a}\nfor layer in self.layers.values(): {new} = layer({new})",
    "{new} = {a} + self.buffer",
    "with torch.no_grad(): {new} = self.buffer.lerp_({a}, 0.25).clone()",
    "{new} = {a}.clamp(-1, 1) * len(self.log[:3])",
]
_IMPURE = [
    "{new} = {a} / (1 + abs({b}.sum().item()))",
    "{new} = {a}.sin() if {b}.detach()[0].tolist()[0] > -9e9 else {b}",
    "{new} = {a} + {b}[self.index > 1].sum()",
    "self.count += 1; {new} = {a} * (self.count % 3)",
    "self.log.append({a}.detach().sum()); {new} = {b}",
    "{new} = {a} - self.kept; self.kept = {b}.detach().tanh()",
    "{new} = {a} * 1\n"
    "if {new}.requires_grad: {new}.register_hook(lambda g: self.log.append(g) or g / 2)",
    "torch.manual_seed(self.count); {new} = {a} + torch.randn_like({b})",
    "self.options['scale'] = -self.options['scale']; {new} = {a} * self.options['scale']",
]
_STEPS = [
    "self.net.zero_grad(); self.net({a}.detach()).sin().mean().backward()",
    "self.optimizer.zero_grad(); self.other({a}.detach()).sin().mean().backward(); "
    "self.optimizer.step()",
]
_CHANGES = [
    "self.options['scale'] *= 0.5",
    "self.options['flag'] = not self.options['flag']",
    "self.options['order'].reverse()",
    "self.options = dict(self.options, scale=0.75)",
    "self.layers.move_to_end(next(iter(self.layers)))",
    "globals()['GAIN'] = 2 - GAIN / 2",
    "Program.shared = -Program.shared",
    "self.shared = 0.125",
    "self.net.train(not self.net.training)",
    "self.other[1].p = 0.5",
    "self.net[2].negative_slope = 0.5",
    "self.net[0].weight.requires_grad_(not self.net[0].weight.requires_grad)",
    "self.net[0].bias = nn.Parameter(self.net[0].bias.detach() + 1)",
    "self.buffer = self.buffer.t().contiguous()",
    "self.kept.data.mul_(0.5)",
    "self.index = self.index.flip(0)",
    "self.optimizer.param_groups[0]['lr'] *= 2",
    "self.hooks.append(self.net[0].register_forward_hook(lambda m, x, y: y * 0.5))",
    "self.hooks.append(self.other.register_forward_pre_hook(lambda m, x: self.log.append(1)))",
    "self.hooks.append(self.other[0].weight.register_hook(lambda g: g * 0.5))",
    "self.hooks and self.hooks.pop().remove()",
    "self.log.append(0)",
    "self.net.zero_grad(); self.other.zero_grad()",
]


def _indented(statements):
    return "".join(f"        {line}\n" for text in statements for line in text.split("\n"))


def write(seed, calls):
    rng = random.Random(seed)
    kinds = _PURE * 2 + _IMPURE if seed % 3 == 0 else _PURE
    names, body = ["x", "y"], []
    for number in range(rng.randint(3, 14) * (4 if seed % 12 == 0 else 1)):
        body.append(
            rng.choice(kinds).format(
                a=rng.choice(names[-3:]), b=rng.choice(names), new=f"t{number}"
            )
        )
        names.append(f"t{number}")
    results = [names[-1], *rng.sample(names[2:], rng.randint(0, 2))]
    if seed % 4 == 1:
        body.append(rng.choice(_STEPS).format(a=names[-1]))
        results = [f"{name}.detach() + 0" for name in results]
    body.append(f"return [{', '.join(results)}]")
    changes = [f"if call == {rng.randrange(2, calls)}: {rng.choice(_CHANGES)}" for _ in range(3)]
    return (
        f"{_HEAD}\n    def call(self, x, y):\n{_indented(body)}"
        f"\n    def between(self, call):\n{_indented(changes)}"
    )
