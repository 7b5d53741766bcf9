"""Milliseconds a token on the CPU, with tutti and with gloo, for a model that transformers splits over two ranks.

    python bench/generate.py

The model is SmolLM2-135M-Instruct in float32. Its three key-value heads do not split in two, so it gets a fourth, whose
weights are zero and which changes no output. Each rank is a process with a core of its own. The back ends take turns,
each with its default settings, and must write the same tokens.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

os.environ["CUDA_VISIBLE_DEVICES"] = ""  # or transformers would use a GPU
os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")

import torch
import torch.distributed as dist
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.distributed.configuration_utils import DistributedConfig

import tutti.distributed  # noqa: F401

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Write a long story about a lighthouse keeper."
BACKENDS = ("gloo", "tutti")
RANKS = 2


def save_with_even_heads(folder: Path) -> None:
    model: Any = AutoModelForCausalLM.from_pretrained(MODEL)
    config = model.config
    extra = -config.num_key_value_heads % RANKS
    extra_queries = extra * config.num_attention_heads // config.num_key_value_heads
    config.num_key_value_heads += extra
    config.num_attention_heads += extra_queries
    keys, queries = extra * config.head_dim, extra_queries * config.head_dim
    padding = {
        "q_proj": (0, 0, 0, queries),
        "k_proj": (0, 0, 0, keys),
        "v_proj": (0, 0, 0, keys),
        "o_proj": (0, queries),
    }
    for layer in model.model.layers:
        for name, sides in padding.items():
            weight = getattr(layer.self_attn, name).weight
            weight.data = torch.nn.functional.pad(weight.data, sides)
    model.save_pretrained(folder)


class Stopwatch:
    """A streamer, which `generate` gives the prompt and then each token."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _tokens: torch.Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass

    def steps(self) -> list[float]:
        """In milliseconds, without the first, which reads the prompt."""
        return [1e3 * (after - before) for before, after in zip(self.times[1:], self.times[2:], strict=False)]


def measure(rank: int, cores: list[int], folder: Path, prompt: Any, arguments: argparse.Namespace) -> None:
    os.sched_setaffinity(0, [cores[rank]])
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    steps: dict[str, list[float]] = {backend: [] for backend in BACKENDS}
    texts = set()
    for turn, backend in enumerate(BACKENDS * arguments.rounds):
        dist.init_process_group(backend, f"file://{folder}/store-{turn}", rank=rank, world_size=RANKS)
        split = DistributedConfig(tp_size=RANKS)
        model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, distributed_config=split)
        for tokens in (4, arguments.tokens):  # the first warms up
            watch = Stopwatch()
            text = model.generate(
                **prompt, min_new_tokens=tokens, max_new_tokens=tokens, do_sample=False, streamer=watch
            )
        steps[backend] += watch.steps()
        texts.add(tuple(text[0].tolist()))
        dist.destroy_process_group()
    if len(texts) != 1:
        raise SystemExit("the back ends wrote different tokens")
    if rank == 0:
        report(steps)


def report(steps: dict[str, list[float]]) -> None:
    print(f"torch {torch.__version__}, transformers {transformers.__version__}; milliseconds a token")
    print(f"{'back end':10}{'median':>8}{'mean':>8}{'fastest':>9}{'tokens':>8}")
    for backend, times in steps.items():
        print(
            f"{backend:10}{statistics.median(times):8.1f}{statistics.mean(times):8.1f}{min(times):9.1f}{len(times):8}"
        )
    print(
        f"by the medians, tutti is {statistics.median(steps['gloo']) / statistics.median(steps['tutti']):.2f}x as fast"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tokens", type=int, default=40, help="in each turn")
    parser.add_argument("--rounds", type=int, default=3, help="turns of each back end")
    arguments = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < RANKS or arguments.tokens < 2 or arguments.rounds < 1:
        parser.error(f"it needs {RANKS} cores, 2 tokens and a round")

    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    chat = [{"role": "user", "content": PROMPT}]
    prompt = dict(tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt"))
    with tempfile.TemporaryDirectory() as folder:
        save_with_even_heads(Path(folder))
        torch.multiprocessing.spawn(measure, (cores, Path(folder), prompt, arguments), RANKS)  # type: ignore[attr-defined, no-untyped-call]


if __name__ == "__main__":
    main()
