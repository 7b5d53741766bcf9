"""Records what layers.py needs, for a machine that has no network: the weights of SmolLM2's first layers, the hidden
states that enter them for two texts, and those that leave them in the transformers library.

usage: record_layers.py FOLDER
"""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS, TOKENS = 3, 96

root = Path(__file__).parents[2]
tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
texts = [" ".join((root / name).read_text(encoding="utf-8")[:4000].split()) for name in ("LICENSE", "README.md")]
tokens = tokenizer(texts, truncation=True, max_length=TOKENS, return_tensors="pt").input_ids
with torch.no_grad():
    states = model(tokens, output_hidden_states=True).hidden_states
    cos, sin = model.model.rotary_emb(states[0], torch.arange(TOKENS)[None])

recording = {
    # They were trained in bfloat16, so this loses nothing.
    "layers": [
        {name: each.bfloat16() for name, each in layer.state_dict().items()} for layer in model.model.layers[:LAYERS]
    ],
    "inputs": states[0],
    "outputs": states[LAYERS],
    "cos": cos[0],
    "sin": sin[0],
    "eps": model.config.rms_norm_eps,
}
folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
torch.save(recording, folder / "layers.pt")
