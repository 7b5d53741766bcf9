"""vLLM's device communicator. The CPU gets the same class as the GPU, since nothing that it does needs a GPU."""

from collections.abc import Sequence
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch import Tensor
from vllm.distributed.device_communicators import pynccl
from vllm.distributed.device_communicators.cuda_communicator import CudaCommunicator
from vllm.utils.torch_utils import current_stream

from tutti.distributed import _collectives as collectives
from tutti.engines._pynccl import SUM, PyNccl, Stream


class PyNcclCommunicator(PyNccl):
    engine = "vLLM"

    def all_reduce(
        self, in_tensor: Tensor, out_tensor: Tensor | None = None, op: Any = SUM, stream: Stream = None
    ) -> Tensor:
        return self._all_reduce(out_tensor, in_tensor, op, stream)

    def all_gather(self, output_tensor: Tensor, input_tensor: Tensor, stream: Stream = None) -> None:
        self._all_gather(output_tensor, input_tensor, None, stream)

    def all_gatherv(
        self, output_tensor: Tensor, input_tensor: Tensor, sizes: Sequence[int], stream: Stream = None
    ) -> None:
        self._all_gather(output_tensor, input_tensor, sizes, stream)

    def reduce_scatter(self, output_tensor: Tensor, input_tensor: Tensor, op: Any = SUM, stream: Stream = None) -> None:
        self._reduce_scatter(output_tensor, input_tensor, None, op, stream)

    def reduce_scatterv(
        self, output_tensor: Tensor, input_tensor: Tensor, sizes: Sequence[int], op: Any = SUM, stream: Stream = None
    ) -> None:
        self._reduce_scatter(output_tensor, input_tensor, sizes, op, stream)

    def reduce(
        self, output_tensor: Tensor, input_tensor: Tensor, root: int, op: Any = SUM, stream: Stream = None
    ) -> None:
        with self._on(stream):
            values = output_tensor.copy_(input_tensor) if self.rank == root else input_tensor
            self._run(None, collectives.reduce, [values], dist.ReduceOp(op), root)

    def scatter(
        self, output_tensor: Tensor, input_tensor: Tensor, sizes: Sequence[int], root: int = 0, stream: Stream = None
    ) -> None:
        with self._grouped():
            if self.rank == root:
                for peer, part in enumerate(input_tensor.split_with_sizes(sizes)):
                    self.send(part, peer, stream)
            self.recv(output_tensor, root, stream)

    def all_to_all_single(
        self,
        output_tensor: Tensor,
        input_tensor: Tensor,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        stream: Stream = None,
    ) -> None:
        # vLLM may pass buffers with rows to spare.
        out, x = output_tensor[: sum(output_split_sizes)], input_tensor[: sum(input_split_sizes)]
        self._run(stream, collectives.all_to_all_single, out, x, output_split_sizes, input_split_sizes)

    def batch_isend_irecv(self, p2p_ops: Sequence[Any], stream: Stream = None) -> None:
        with self._grouped():
            for each in p2p_ops:
                (self.send if each.op is dist.isend else self.recv)(each.tensor, each.group_peer, stream)


class Communicator(CudaCommunicator):
    pynccl_comm: PyNcclCommunicator

    def __init__(
        self,
        cpu_group: dist.ProcessGroup,
        device: torch.device | None = None,
        device_group: dist.ProcessGroup | None = None,
        unique_name: str = "",
        **options: Any,
    ) -> None:
        # vLLM sets up its other all-reduces only for a group named tp. Transfers of weights keep the real NCCL.
        plain_name = unique_name.replace("tp:", "tutti:")
        with mock.patch.object(pynccl, "PyNcclCommunicator", PyNcclCommunicator):
            super().__init__(cpu_group, device, device_group, plain_name, **options)
        self.unique_name = unique_name
        if self.device.type == "cuda":
            current_stream()  # its first call moves vLLM to another stream, and vLLM counts on PyNccl to have made it

    def all_reduce(self, input_: Tensor) -> Tensor:
        return self.pynccl_comm.all_reduce(input_)

    def all_gather(self, input_: Tensor, dim: int = -1) -> Tensor:
        return self.pynccl_comm.joined(input_, dim)

    def _log_all_reduce_backend_selection(self) -> None:
        """It would name NCCL."""
