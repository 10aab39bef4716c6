"""Hands two small PyTorch tensors to the daemon, and reads the result in place. Needs a GPU.

Usage: share_tensors.py [SOCKET]
"""

import sys

import torch

import launcher

DAG = {
    "buffers": {"x": {"shape": [4], "external": True}, "y": {"shape": [4], "external": True}},
    "tasks": [
        {"op": "mul", "in": ["x", "x"], "out": "squares"},
        {"op": "add", "in": ["squares", "y"], "out": "y"},
    ],
}

# One CUDA allocation holds both, so they have one IPC handle and differ in their offsets.
x, y = torch.zeros(8, device="cuda").split(4)

with launcher.Client(*sys.argv[1:2]) as client:
    program = client.prepare(DAG)
    tensors = {"x": client.share(x), "y": client.share(y)}
    for step in (1, 2):
        # The job waits for this kernel by an event. When run() returns, y is final.
        x.copy_(torch.arange(4, device="cuda") * step)
        client.run(program, bind=tensors, stream=torch.cuda.current_stream().cuda_stream)
        print(f"y = {y.tolist()}")
    for shared in tensors.values():
        client.release(shared)
