"""Records what the ranks of a tensor-parallel model would all-reduce, for the benchmarks to take as their input.

    python bench/record.py HuggingFaceTB/SmolLM2-135M-Instruct prefill.bin --ranks 4

Each rank has a share of the input columns of the layer that ends each attention and each MLP, and all-reduces its
partial product. The file has each rank's products in turn, in the order of the calls, as raw values.
"""

import argparse
import re
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

ROW_PARALLEL = re.compile(r"\.(o_proj|down_proj|c_proj|out_proj|fc2)$")
DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}


def record(model: Any, prompt: torch.Tensor, ranks: int, decode_steps: int) -> list[list[torch.Tensor]]:
    """Each rank's products: of the prompt, or if there are `decode_steps` of those."""
    products: list[list[torch.Tensor]] = [[] for _ in range(ranks)]

    def note(layer: Any, inputs: tuple[torch.Tensor]) -> None:
        rows = inputs[0].flatten(0, -2)
        if decode_steps and len(rows) > 1:
            return
        weight = layer.weight.T if isinstance(layer, torch.nn.Linear) else layer.weight  # GPT-2's are transposed
        for own, columns, share in zip(products, rows.tensor_split(ranks, 1), weight.tensor_split(ranks), strict=True):
            own.append((columns @ share).flatten())

    layers = [layer for name, layer in model.named_modules() if ROW_PARALLEL.search(name)]
    if not layers:
        raise SystemExit(f"no layer of this model has a name that matches {ROW_PARALLEL.pattern}")
    for layer in layers:
        layer.register_forward_pre_hook(note)
    model.generate(prompt, min_new_tokens=decode_steps + 1, max_new_tokens=decode_steps + 1, do_sample=False)
    return products


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="its name on Hugging Face, or a folder")
    parser.add_argument("output", type=Path)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--dtype", choices=DTYPES, default="bf16")
    parser.add_argument("--phase", choices=("prefill", "decode"), default="prefill")
    parser.add_argument("--tokens", type=int, default=64, help="of the prompt, and of a decode")
    parser.add_argument("--text", type=Path, default=Path(__file__).parent.parent / "README.md", help="the prompt")
    arguments = parser.parse_args()
    if arguments.ranks < 1 or arguments.tokens < 2:
        parser.error("it needs a rank and 2 tokens")

    tokenizer: Any = AutoTokenizer.from_pretrained(arguments.model)
    prompt = tokenizer(arguments.text.read_text(), max_length=arguments.tokens, truncation=True, return_tensors="pt")
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=DTYPES[arguments.dtype])
    products = record(model, prompt.input_ids, arguments.ranks, arguments.tokens * (arguments.phase == "decode"))
    values = torch.cat([product for own in products for product in own])
    values.view(torch.uint8).numpy().tofile(arguments.output)
    print(f"{len(products[0])} calls, {values.nbytes / arguments.ranks / 2**20:.1f} MiB a rank")


if __name__ == "__main__":
    main()
