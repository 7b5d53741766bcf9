"""What the plugins rely on in each engine, and the check that the installed release has it.

The check reads the engine's source. Importing its modules this early could start CUDA in a process that will fork.
"""

import ast
import importlib.metadata
import importlib.util
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tutti._library import Error


@dataclass(frozen=True)
class Engine:
    name: str
    package: str
    versions: str  # that are known to work
    # By module: the names that it must define. A function is followed by the parameters that it must begin with.
    hooks: Mapping[str, tuple[str, ...]]


VLLM = Engine(
    "vLLM",
    "vllm",
    "0.32.0 and 0.36.0",
    {
        "platforms.interface": (
            "Platform.dist_backend",
            "Platform.get_device_communicator_cls cls",
            "Platform.use_custom_op_collectives cls",
            "Platform.apply_config_platform_defaults cls vllm_config",
            "Platform.check_and_update_config cls vllm_config",
        ),
        "distributed.parallel_state": ("GroupCoordinator.__init__ self group_ranks", "all_reduce tensor group_name"),
        "distributed.device_communicators.cuda_communicator": (
            "CudaCommunicator.__init__ self cpu_group device device_group unique_name",
            "CudaCommunicator.all_reduce self input_",
            "CudaCommunicator.all_gather self input_ dim",
        ),
        "distributed.device_communicators.pynccl": ("PyNcclCommunicator.__init__ self group device",),
        "utils.torch_utils": ("current_stream",),
        "config.compilation": ("PassConfig.fuse_allreduce_rms", "CompilationConfig.inductor_compile_config"),
        "config.parallel": ("ParallelConfig.use_ubatching", "ParallelConfig.enable_elastic_ep"),
        "compilation.passes.inductor_pass": ("InductorPass.uuid self",),
        "ir.ops.layernorm": ("fused_add_rms_norm x x_residual weight epsilon variance_size",),
    },
)

SGLANG = Engine(
    "SGLang",
    "sglang",
    "1.0.1",
    {
        "srt.plugins.hook_registry": ("HookRegistry.register cls target hook hook_type",),
        "srt.distributed.parallel_state": (
            "get_default_distributed_backend device",
            "GroupCoordinator.__init__ self group_ranks local_rank torch_distributed_backend use_pynccl use_mscclpp "
            "use_custom_allreduce use_torch_symm_mem_all_reduce",
            "GroupCoordinator.all_gather self input_ dim output_tensor_list",
        ),
        "srt.distributed.device_communicators.pynccl": (
            "PyNcclCommunicator.__init__ self group device library_path is_symmetric_memory_enabled",
        ),
        "srt.distributed.device_communicators.triton_symm_mem_ag": (
            "MultimemAllGatherer.__init__ self max_tokens enabled",
        ),
        "srt.utils.device": ("is_shm_available",),
        "srt.layers.layer_boundary.fusions.allreduce": (
            "fused_attn_input plan owed residual forward_batch post_residual_addition",
            "fused_ffn_input plan hidden_states residual forward_batch use_attn_tp_group",
            "flashinfer_preserves_residual",
        ),
        "srt.layers.layer_boundary.output": ("UnreducedOutput.partial", "UnreducedOutput.group"),
        "srt.layers.layernorm": ("RMSNorm", "GemmaRMSNorm"),
        "srt.layers.dp_attention": ("is_dp_attention_enabled",),
        "srt.layers.moe.utils": ("post_experts_reduction_group",),
        "srt.runtime_context": ("get_parallel",),
    },
)


def definitions(scope: ast.Module | ast.ClassDef, prefix: str = "") -> Iterator[tuple[str, list[str]]]:
    """Each dotted name, with its parameters if it is a function's."""
    for node in scope.body:
        if isinstance(node, ast.ClassDef):
            yield prefix + node.name, []
            yield from definitions(node, f"{prefix}{node.name}.")
        elif isinstance(node, ast.FunctionDef):
            yield prefix + node.name, [each.arg for each in node.args.args + node.args.kwonlyargs]
        elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            yield prefix + node.target.id, []


def missing_hooks(engine: Engine, read: Callable[[str], bytes]) -> Iterator[str]:
    """`read` takes a file's path in the engine's package."""
    for module, hooks in engine.hooks.items():
        try:
            found = dict(definitions(ast.parse(read(module.replace(".", "/") + ".py"))))
        except FileNotFoundError:
            yield f"{engine.package}.{module}"
            continue
        for name, *parameters in map(str.split, hooks):
            if name not in found or found[name][: len(parameters)] != parameters:
                yield f"{engine.package}.{module}.{name}" + (f"({', '.join(parameters)})" if parameters else "")


def require_hooks(engine: Engine) -> None:
    spec = importlib.util.find_spec(engine.package)
    assert spec and spec.submodule_search_locations  # the engine is the caller
    root = Path(next(iter(spec.submodule_search_locations)))
    if missing := list(missing_hooks(engine, lambda path: (root / path).read_bytes())):
        version = next((each.version for each in importlib.metadata.distributions(name=engine.package)), "here")
        raise Error(
            f"TUTTI_ENABLE is set, but {engine.name} {version} has no {', '.join(missing)}. "
            f"tutti is known to work with {engine.name} {engine.versions}"
        )
