"""One rank of SmolLM2's first layers, split by heads and columns as an engine splits them. It uses any GPU.

usage: layers.py tutti|nccl FOLDER, on three ranks, with the folder that record_layers.py has written

The result must have the bits of one process that computes every rank's share and adds them in rank order. In float32 it
must also be close to what the transformers library computed without any split.
"""

import functools
import itertools
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn import functional

BACKEND, FOLDER = sys.argv[1], Path(sys.argv[2])
ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda", 0) if ON_GPU else torch.device("cpu")
RECORDING = torch.load(FOLDER / "layers.pt", map_location=DEVICE)


def share_of(layer, rank, size, dtype):
    def cut(name, weight):
        return weight if weight.dim() == 1 else weight.chunk(size, int(name in ("o_proj", "down_proj")))[rank]

    named = {name.split(".")[-2]: weight for name, weight in layer.items()}
    return {name: cut(name, weight).to(dtype).contiguous() for name, weight in named.items()}


def norm(hidden, weight):
    wide = hidden.float()
    return weight * (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + RECORDING["eps"])).to(hidden.dtype)


def attention(hidden, share):
    cos, sin = (RECORDING[name][: len(hidden)].to(hidden.dtype) for name in ("cos", "sin"))
    normed = norm(hidden, share["input_layernorm"])

    def heads(name):
        return functional.linear(normed, share[name]).unflatten(1, (-1, cos.shape[1])).transpose(0, 1)

    def rotated(heads):
        first, second = heads.chunk(2, -1)
        return heads * cos + torch.cat([-second, first], -1) * sin

    # A rank has one key-value head, which all its query heads share.
    scores = rotated(heads("q_proj")) @ rotated(heads("k_proj")).mT * cos.shape[1] ** -0.5
    later = torch.ones_like(scores, dtype=torch.bool).triu(1)
    mixed = scores.float().masked_fill(later, -torch.inf).softmax(-1).to(hidden.dtype) @ heads("v_proj")
    return functional.linear(mixed.transpose(0, 1).flatten(1), share["o_proj"])


def feed_forward(hidden, share):
    normed = norm(hidden, share["post_attention_layernorm"])
    gated = functional.silu(functional.linear(normed, share["gate_proj"])) * functional.linear(normed, share["up_proj"])
    return functional.linear(gated, share["down_proj"])


def across_ranks(hidden, shares):
    for share, block in itertools.product(shares[dist.get_rank()], (attention, feed_forward)):
        dist.all_reduce(part := block(hidden, share))
        hidden = hidden + part
    return hidden


def in_one_process(hidden, shares):
    for layer, block in itertools.product(zip(*shares, strict=True), (attention, feed_forward)):
        parts = [block(hidden, share).float() for share in layer]
        hidden = hidden + functools.reduce(torch.add, parts).to(hidden.dtype)
    return hidden


def captured(shares, like):
    hidden, graph = like.clone(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = across_ranks(hidden, shares)

    def replay(values):
        hidden.copy_(values)
        graph.replay()
        return out.clone()

    return replay


def check(way, run, texts, shares):
    error = 0
    for text, recorded in zip(texts, RECORDING["outputs"][:, : texts.shape[1]], strict=True):
        out = run(text)
        torch.testing.assert_close(out, in_one_process(text, shares), rtol=0, atol=0)
        error = max(error, ((out - recorded).norm(dim=1) / recorded.norm(dim=1)).max().item())
    assert error < {torch.float32: 1e-4, torch.bfloat16: 0.1}[texts.dtype], error
    if dist.get_rank() == 0:
        print(
            f"{BACKEND} on {DEVICE}, {way}, {texts.shape[1]} tokens of {texts.dtype}: the bits of one process;", end=" "
        )
        print(f"no token is further than {error:.1e} of its norm from transformers' float32")


def main():
    if BACKEND == "tutti":
        import tutti.distributed  # noqa: F401
    torch.set_num_threads(1)
    dist.init_process_group(BACKEND, device_id=DEVICE if ON_GPU else None)
    size = dist.get_world_size()
    assert size == 3
    for dtype, tokens in itertools.product((torch.float32, torch.bfloat16), (None, 1)):
        shares = [[share_of(layer, rank, size, dtype) for layer in RECORDING["layers"]] for rank in range(size)]
        texts = RECORDING["inputs"][:, :tokens].to(dtype)
        check("eager", functools.partial(across_ranks, shares=shares), texts, shares)
        if ON_GPU:
            check("from a graph", captured(shares, texts[0]), texts, shares)
    dist.destroy_process_group()


main()
