"""Answers a prompt with a language model that the transformers library splits over the ranks, on the tutti back end.

    tutti run -n 3 -- python examples/generate.py "Why is the sky blue?"

It needs torch, transformers and accelerate, and no GPU. Without a launcher it is one process, and writes the same text.
The number of ranks must divide the model's key-value heads, of which SmolLM2-135M has three.
"""

import argparse
import os
from typing import Any

import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.distributed.configuration_utils import DistributedConfig

import tutti.distributed  # noqa: F401 (an installed tutti needs no import)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the hub, or a folder")
    parser.add_argument("--tokens", type=int, default=60, help="the most tokens to write")
    arguments = parser.parse_args()

    size, split = int(os.environ.get("WORLD_SIZE", "1")), None
    if size > 1:
        dist.init_process_group("tutti")  # transformers keeps the group that it finds
        split = DistributedConfig(tp_size=size)
        torch.set_num_threads(max(torch.get_num_threads() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")), 1))

    # A split layer adds its products in another order. In float32 that is far too small a change to pick another word.
    model: Any = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32, distributed_config=split)
    tokenizer: Any = AutoTokenizer.from_pretrained(arguments.model)
    chat = [{"role": "user", "content": arguments.prompt}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt").to(model.device)
    tokens = model.generate(**prompt, max_new_tokens=arguments.tokens, do_sample=False)[0, prompt.input_ids.shape[1] :]

    if size == 1 or dist.get_rank() == 0:
        print(tokenizer.decode(tokens, skip_special_tokens=True))
    if size > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
