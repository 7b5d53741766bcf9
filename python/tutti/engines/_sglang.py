"""SGLang's hooks. Their modules are imported here, where an error still ends start-up."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from sglang.srt.distributed.device_communicators import triton_symm_mem_ag  # noqa: F401
from sglang.srt.layers.dp_attention import is_dp_attention_enabled
from sglang.srt.layers.layer_boundary.fusions import allreduce  # noqa: F401
from sglang.srt.layers.layer_boundary.output import UnreducedOutput
from sglang.srt.layers.layernorm import GemmaRMSNorm, RMSNorm
from sglang.srt.layers.moe.utils import post_experts_reduction_group
from sglang.srt.plugins.hook_registry import HookRegistry, HookType
from sglang.srt.runtime_context import get_parallel
from torch import Tensor

import tutti.distributed
from tutti._library import Error
from tutti.distributed import _collectives as collectives
from tutti.engines._groups import adopt
from tutti.engines._norm import allreduce_rmsnorm, can_fuse
from tutti.engines._pynccl import SUM, PyNccl

Stock = Callable[..., Any]
Fused = tuple[Tensor, Tensor] | None

_OTHER_ALL_REDUCES = ("use_mscclpp", "use_custom_allreduce", "use_torch_symm_mem_all_reduce")
# Each of these makes an RMSNorm compute something other than what the fused call does.
_NORM_VARIANTS = (
    "cast_x_before_out_mul",
    "fp32_residual",
    "override_orig_dtype",
    "variance_size_override",
    "x_pad_to_multiple",
)


class PyNcclCommunicator(PyNccl):
    engine = "SGLang"

    def __init__(
        self,
        group: dist.ProcessGroup,
        device: int | str | torch.device,
        library_path: str | None = None,
        is_symmetric_memory_enabled: bool = False,
        cta_policy: int | None = None,
    ) -> None:
        if is_symmetric_memory_enabled:
            raise Error("TUTTI_ENABLE is set, and so is --enable-symm-mem, which needs NCCL; expected only one of them")
        super().__init__(group, device)
        self.disabled = True  # SGLang's eager calls go to the process group, and its two ends of a message must agree

    @contextlib.contextmanager
    def change_state(self, enable: bool | None = None) -> Iterator[None]:
        before, self.disabled = self.disabled, enable is False
        try:
            yield
        finally:
            self.disabled = before

    def all_reduce(self, tensor: Tensor, op: Any = SUM) -> None:
        self._all_reduce(tensor, tensor, op)

    def outplace_all_reduce(self, in_tensor: Tensor, out_tensor: Tensor | None = None, op: Any = SUM) -> Tensor:
        return self._all_reduce(out_tensor, in_tensor, op)

    def all_gather(self, output_tensor: Tensor, input_tensor: Tensor, sizes: Sequence[int] | None = None) -> None:
        self._all_gather(output_tensor, input_tensor, sizes)

    def reduce_scatter(
        self, output_tensor: Tensor, input_tensor: Tensor, op: Any = SUM, sizes: Sequence[int] | None = None
    ) -> None:
        self._reduce_scatter(output_tensor, input_tensor, sizes, op)

    def all_to_all_single(self, output_tensor: Tensor, input_tensor: Tensor) -> None:
        self._run(None, collectives.all_to_all_single, output_tensor.view(-1), input_tensor.reshape(-1), (), ())


def _make_group(stock: Stock, *args: Any, **kwargs: Any) -> None:
    given = inspect.signature(stock).bind(*args, **kwargs).arguments
    stock(**given | dict.fromkeys(_OTHER_ALL_REDUCES, False))
    adopt(given["self"], given["group_ranks"], given["self"].pynccl_comm)


def _new_group(stock: Stock, *args: Any, **kwargs: Any) -> Any:
    """Some features name NCCL themselves."""
    return stock(*args, **kwargs | ({"backend": "tutti"} if kwargs.get("backend") == "nccl" else {}))


def _all_gather(stock: Stock, group: Any, input_: Tensor, dim: int = -1, output_tensor_list: Any = None) -> Any:
    if group.pynccl_comm is None or output_tensor_list is not None or torch.compiler.is_compiling():
        return stock(group, input_, dim, output_tensor_list)
    if input_.device != group.device:  # a CPU tensor among GPU ranks
        return stock(group, input_, dim)
    return group.pynccl_comm.joined(input_, dim)


def _without_multimem(stock: Stock, *args: Any, **kwargs: Any) -> None:
    stock(*args, **kwargs | {"enabled": False})


def _fuse(group: Any, x: Tensor, residual: Tensor | None, norm: Any) -> Fused:
    """With None, SGLang makes the all-reduce and the norm one after the other."""
    if group.pynccl_comm is None or residual is None or is_dp_attention_enabled():
        return None
    if type(norm) not in (RMSNorm, GemmaRMSNorm) or any(getattr(norm, name, None) for name in _NORM_VARIANTS):
        return None
    if not can_fuse(x, residual, norm.weight) or norm.weight.device != x.device or x.shape[0] == 0:
        return None
    is_gemma = type(norm) is GemmaRMSNorm
    return allreduce_rmsnorm(
        x, residual, norm.weight.data, norm.variance_epsilon, is_gemma, group.unique_name
    ), residual


def _fuse_before_attention(
    plan: Any, owed: Any, residual: Tensor, forward_batch: Any, post_residual_addition: Tensor | None, **_: Any
) -> Fused:
    if not isinstance(owed, UnreducedOutput) or post_residual_addition is not None:
        return None
    return (
        _fuse(owed.group, owed.partial, residual, plan.norm) if owed.group is post_experts_reduction_group() else None
    )


def _fuse_before_ffn(
    plan: Any, hidden_states: Tensor, residual: Tensor, forward_batch: Any, *, use_attn_tp_group: bool = True
) -> Fused:
    group = get_parallel().attn_tp_group if use_attn_tp_group else post_experts_reduction_group()
    return _fuse(group, hidden_states, residual, plan.norm)


def install() -> None:
    tutti.distributed.register()
    around, replace = HookType.AROUND, HookType.REPLACE
    for target, hook, kind in (
        ("distributed.parallel_state.get_default_distributed_backend", lambda device: "tutti", replace),
        ("distributed.parallel_state.GroupCoordinator.__init__", _make_group, around),
        ("distributed.parallel_state.GroupCoordinator.all_gather", _all_gather, around),
        ("distributed.device_communicators.pynccl.PyNcclCommunicator", PyNcclCommunicator, replace),
        ("distributed.device_communicators.triton_symm_mem_ag.MultimemAllGatherer.__init__", _without_multimem, around),
        ("utils.device.is_shm_available", lambda *_: False, replace),
        ("layers.layer_boundary.fusions.allreduce.fused_attn_input", _fuse_before_attention, replace),
        ("layers.layer_boundary.fusions.allreduce.fused_ffn_input", _fuse_before_ffn, replace),
        # Ours updates the residual in place, as SGLang's own norm does.
        ("layers.layer_boundary.fusions.allreduce.flashinfer_preserves_residual", lambda *_: False, replace),
    ):
        HookRegistry.register(f"sglang.srt.{target}", hook, kind)
    HookRegistry.register("torch.distributed.new_group", _new_group, around)
