"""The compiler pass that joins vLLM's all-reduce and the residual norm behind it."""

import inspect
from typing import Any

import torch
from torch import fx
from torch._higher_order_ops.auto_functionalize import auto_functionalized
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from vllm.compilation.passes.inductor_pass import InductorPass, get_pass_context

from tutti._log import logger
from tutti.engines import _norm

_PASS_KEY = "post_grad_custom_post_pass"


def add_pass(inductor_config: dict[str, Any]) -> None:
    if not isinstance(users := inductor_config.get(_PASS_KEY), FuseNorm):
        inductor_config[_PASS_KEY] = FuseNorm(users)


def _arguments(node: fx.Node) -> dict[str, Any]:
    declared = node.target._schema.arguments  # type: ignore[union-attr]
    return dict(zip((each.name for each in declared), node.args, strict=False)) | dict(node.kwargs)


class FuseNorm(InductorPass):
    def __init__(self, users_pass: Any) -> None:
        self._users_pass = users_pass  # vLLM has room for only one

    def __call__(self, graph: fx.Graph) -> None:
        if self._users_pass and self._users_pass.is_applicable_for_range(get_pass_context().compile_range):
            self._users_pass(graph)
        norms = graph.find_nodes(op="call_function", target=torch.ops.vllm_ir.fused_add_rms_norm.default)
        fused = sum(self._fuse(graph, norm) for norm in norms)
        logger.debug("fused %d of %d residual norms with their all-reduce", fused, len(norms))

    def uuid(self) -> str:
        """The engine's caches of compiled graphs go by it."""
        users = self._users_pass.uuid() if self._users_pass else ""
        return str(self.hash_source(self, inspect.getsource(_norm), str(users)))

    @staticmethod
    def _fuse(graph: fx.Graph, norm: fx.Node) -> bool:
        given = _arguments(norm)
        total, residual, weight = given["x"], given["x_residual"], given["weight"]
        if total.target is not torch.ops.vllm.all_reduce.default or len(total.users) != 1 or residual is total:
            return False
        if weight is None or given.get("variance_size") is not None:
            return False
        values = [each.meta["val"] for each in (total, residual, weight)]
        if not _norm.can_fuse(*values) or not _have_one_layout(*values[:2], *norm.meta["val"]):
            return False

        reduced = _arguments(total)
        arguments = {"x": reduced["tensor"], "residual": residual, "weight": weight, "eps": given["epsilon"]}
        arguments |= {"unit_offset": False, "group_name": reduced["group_name"]}
        # Like the norm, this gives the rows and then the new residual. Inductor updates that in place where it can.
        with graph.inserting_before(norm):
            fused = graph.call_function(auto_functionalized, (_norm.allreduce_rmsnorm,), arguments)
        norm.replace_all_uses_with(fused)
        fused.meta["val"] = norm.meta["val"]
        graph.erase_node(norm)
        graph.erase_node(total)
        return True


def _have_one_layout(*tensors: torch.Tensor) -> bool:
    return all(each.is_contiguous() and statically_known_true(sym_eq(each.shape, tensors[0].shape)) for each in tensors)
