"""Rank 1 of vLLM's two vanishes. Rank 0 must end before it has the result, even though it would catch an error."""

import contextlib
import os

import torch
from ranks import DEVICE, LOCAL_RANK, RANK, SIZE
from vllm.plugins import load_general_plugins

load_general_plugins()

from vllm.config import VllmConfig, set_current_vllm_config  # noqa: E402
from vllm.distributed import parallel_state  # noqa: E402

with set_current_vllm_config(VllmConfig()):
    parallel_state.init_distributed_environment(SIZE, RANK, "env://", LOCAL_RANK, "tutti")
    group = parallel_state.init_model_parallel_group([[0, 1]], LOCAL_RANK, "tutti", group_name="tp")
group.barrier()
if RANK == 0:
    with contextlib.suppress(Exception):
        group.all_reduce(torch.ones(9, device=DEVICE)).cpu()
os._exit(0)
