"""Puts tutti in the place of vLLM's choices for its platform, be that CUDA, ROCm or the CPU.

It is a general plugin: a platform plugin's errors are only logged, and there can be only one of those.
"""

import functools
import os
from typing import Any

from vllm import envs
from vllm.platforms import current_platform

import tutti.distributed
from tutti._library import Error

# These reach into NCCL itself.
_UNSERVED = ("VLLM_USE_NCCL_SYMM_MEM", "VLLM_DISTRIBUTED_USE_SPLIT_GROUP")
_COPIED_BY_RAY = "VLLM_RAY_EXTRA_ENV_VARS_TO_COPY"


def install() -> None:
    platform = type(current_platform)
    if platform.dist_backend == "tutti":
        return
    if not (current_platform.is_cuda_alike() or current_platform.is_cpu()):
        raise Error(f"TUTTI_ENABLE is set, but vLLM runs on {platform.__name__}; expected CUDA, ROCm or the CPU")
    for name in _UNSERVED:
        if getattr(envs, name, False):
            raise Error(f"TUTTI_ENABLE is set, and so is {name}, which needs NCCL; expected only one of them")

    tutti.distributed.register()
    os.environ.setdefault("VLLM_PP_TRANSPORT", "nccl")  # vLLM's name for the device group
    if "TUTTI_ENABLE" not in (copied := os.environ.get(_COPIED_BY_RAY, "")):
        os.environ[_COPIED_BY_RAY] = f"{copied},TUTTI_ENABLE"

    platform.dist_backend = "tutti"
    platform.get_device_communicator_cls = classmethod(lambda _: "tutti.engines._vllm_communicator.Communicator")
    platform.use_custom_op_collectives = classmethod(lambda _: True)  # so the compiler never traces into tutti
    _follow(platform, "apply_config_platform_defaults", _turn_off_rivals)
    _follow(platform, "check_and_update_config", _add_fusion)
    _adopt_groups()


def _follow(platform: type, name: str, step: Any) -> None:
    stock = getattr(platform, name)

    def both(_: type, vllm_config: Any) -> None:
        stock(vllm_config)
        step(vllm_config)

    setattr(platform, name, classmethod(both))


def _turn_off_rivals(config: Any) -> None:
    if config.parallel_config.enable_elastic_ep:
        raise Error("TUTTI_ENABLE is set, and so is --enable-elastic-ep, which needs NCCL; expected only one of them")
    config.compilation_config.pass_config.fuse_allreduce_rms = False  # FlashInfer's and AITER's


def _add_fusion(config: Any) -> None:
    from vllm.config import CompilationMode

    parallel, compilation = config.parallel_config, config.compilation_config
    # Microbatches change streams inside vLLM's own all-reduce.
    if compilation.mode == CompilationMode.VLLM_COMPILE and parallel.tensor_parallel_size > 1:
        if not parallel.use_ubatching:
            from tutti.engines._vllm_fusion import add_pass

            add_pass(compilation.inductor_compile_config)


def _adopt_groups() -> None:
    from vllm.distributed.parallel_state import GroupCoordinator

    from tutti.engines._groups import adopt

    stock = GroupCoordinator.__init__

    @functools.wraps(stock)
    def init(self: Any, group_ranks: list[list[int]], *args: Any, **kwargs: Any) -> None:
        stock(self, group_ranks, *args, **kwargs)
        adopt(self, group_ranks, self.device_communicator and self.device_communicator.pynccl_comm)

    GroupCoordinator.__init__ = init
