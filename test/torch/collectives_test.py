"""Every collective against gloo, or where gloo lacks it, against the same sum made in one process."""

import itertools
import time
import warnings
from dataclasses import dataclass

import pytest
import torch
import torch.distributed as dist
from jobs import assert_equal, run, values
from torch.distributed import ReduceOp

SIZE = 3
ROOT = 1
REAL = [torch.bfloat16, torch.float16, torch.float32, torch.float64]
WHOLE = [torch.int8, torch.uint8, torch.int32, torch.int64]
ARITHMETIC = [ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX]
BITWISE = [ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]
PAIRS = [
    *itertools.product(REAL + WHOLE + [torch.bool], ARITHMETIC),
    *itertools.product(WHOLE, BITWISE),
    (torch.complex64, ReduceOp.SUM),
]


@dataclass
class Caller:
    """Makes one rank's tensors and calls, in one of the ways that must all give the same result."""

    rank: int
    group: dist.ProcessGroup | None = None
    device: torch.device | str = "cpu"
    dtype: torch.dtype = torch.float32
    op: ReduceOp = ReduceOp.SUM
    strided: bool = False
    asynchronous: bool = False
    width: int = 5

    def tensor(self, rows=2, seed=0, rank=None):
        seed = 100 * seed + (self.rank if rank is None else rank)
        made = values(seed, (rows, self.width), self.dtype, self.device)
        if not self.strided:
            return made
        return made.new_zeros(self.width, 2 * rows).t()[::2].copy_(made)

    def tensors(self, rows=(2,) * SIZE, seed=1):
        return [self.tensor(count, seed + place) for place, count in enumerate(rows)]

    def __call__(self, collective, *args, **kwargs):
        handle = collective(*args, group=self.group, async_op=self.asynchronous, **kwargs)
        if self.asynchronous:
            handle.wait()


def all_reduce(call):
    call(dist.all_reduce, tensor := call.tensor(), call.op)
    return tensor


def all_reduce_coalesced(call):
    call(dist.all_reduce_coalesced, tensors := call.tensors((1, 4)), call.op)
    return tensors


def reduce(call):
    call(dist.reduce, tensor := call.tensor(), ROOT, call.op)
    return tensor if call.rank == ROOT else []  # gloo spoils the others'


def reduce_scatter(call):
    call(dist.reduce_scatter, out := call.tensor(), call.tensors(), call.op)
    return out


def reduce_scatter_tensor(call):
    call(dist.reduce_scatter_tensor, out := call.tensor(), call.tensor(2 * SIZE, 1), call.op)
    return out


def broadcast(call):
    call(dist.broadcast, tensor := call.tensor(), ROOT)
    return tensor


def all_gather(call):
    call(dist.all_gather, outs := call.tensors(), call.tensor())
    return outs


def all_gather_coalesced(call):
    outs = [call.tensors((1, 4), 10 * each) for each in range(SIZE)]
    call(dist.all_gather_coalesced, outs, call.tensors((1, 4)))
    return outs


def all_gather_into_tensor(call):
    call(dist.all_gather_into_tensor, out := call.tensor(2 * SIZE, 1), call.tensor())
    return out


def gather(call):
    call(dist.gather, call.tensor(), outs := call.tensors() if call.rank == ROOT else None, ROOT)
    return outs or []


def scatter(call):
    call(dist.scatter, out := call.tensor(), call.tensors() if call.rank == ROOT else None, ROOT)
    return out


def all_to_all_single(call):
    call(dist.all_to_all_single, out := call.tensor(2 * SIZE), call.tensor(2 * SIZE, 1))
    return out


def rows_sent(sender, receiver):
    return (sender + 2 * receiver) % 4


def all_to_all_uneven(call):
    sent = [rows_sent(call.rank, each) for each in range(SIZE)]
    received = [rows_sent(each, call.rank) for each in range(SIZE)]
    call(dist.all_to_all_single, out := call.tensor(sum(received)), call.tensor(sum(sent), 1), received, sent)
    return out


REDUCTIONS = [all_reduce, all_reduce_coalesced, reduce, reduce_scatter, reduce_scatter_tensor]
COPIES = [broadcast, all_gather, all_gather_coalesced, all_gather_into_tensor, gather, scatter]
COPIES += [all_to_all_single, all_to_all_uneven]


@pytest.mark.smoke
def test_every_collective_gives_what_gloo_gives(device):
    def work(rank):
        warnings.simplefilter("ignore", FutureWarning)
        gloo = dist.new_group(backend="gloo")

        def compare(case, ways=((False, False),), **what):
            expected = case(Caller(rank, gloo, **what))
            for strided, asynchronous in ways:
                call = Caller(rank, None, device, strided=strided, asynchronous=asynchronous, **what)
                assert_equal(case(call), expected, f"{case.__name__} by {call}")

        for case in REDUCTIONS + COPIES:
            compare(case, itertools.product([False, True], repeat=2))
            compare(case, width=100_003)
        for case, dtype in itertools.product(COPIES, [torch.bool, torch.int8, torch.bfloat16, torch.int64]):
            compare(case, [(True, False)], dtype=dtype)
        for case in (all_gather, all_gather_coalesced, scatter, all_to_all_uneven):
            compare(case, [(True, False)], dtype=torch.complex64)
        for dtype, op in PAIRS:
            compare(all_reduce, dtype=dtype, op=op)
        for case, op in itertools.product(REDUCTIONS, ARITHMETIC + BITWISE):
            compare(case, dtype=torch.int32, op=op)

    run(work)


@pytest.mark.smoke
def test_what_only_nccl_serves_gives_what_one_process_gives(device):
    def work(rank):
        warnings.simplefilter("ignore", FutureWarning)
        call = Caller(rank, None, device, strided=True)
        everyone = [Caller(each) for each in range(SIZE)]
        total = sum(each.tensor() for each in everyone)

        call(dist.all_reduce, tensor := call.tensor(), ReduceOp.AVG)
        assert_equal(tensor, total / SIZE)
        call(dist.all_reduce, tensor := call.tensor(), dist._make_nccl_premul_sum(0.5 + rank))
        assert_equal(tensor, sum((0.5 + each.rank) * each.tensor() for each in everyone))
        source = call.tensor(2 * SIZE)
        call(dist.reduce_scatter_tensor, tensor, source, dist._make_nccl_premul_sum(torch.tensor([2.0], device=device)))
        assert_equal(tensor, 2 * sum(each.tensor(2 * SIZE) for each in everyone).chunk(SIZE)[rank])
        assert_equal(source, call.tensor(2 * SIZE))

        rows = (3, 0, 1)
        call(dist.all_gather, outs := call.tensors(rows), call.tensor(rows[rank]))
        assert_equal(outs, [each.tensor(rows[each.rank]) for each in everyone])
        call(dist.reduce_scatter, out := call.tensor(rows[rank]), call.tensors(rows))
        assert_equal(out, sum(each.tensors(rows)[rank] for each in everyone))
        outs = call.tensors([rows_sent(each, rank) for each in range(SIZE)], 10)
        call(dist.all_to_all, outs, call.tensors([rows_sent(rank, each) for each in range(SIZE)]))
        assert_equal(outs, [each.tensors([rows_sent(each.rank, to) for to in range(SIZE)])[rank] for each in everyone])

        for dtype in (torch.int16, torch.float8_e4m3fn, torch.float8_e5m2):
            dist.all_reduce(tensor := values(rank, (9,), dtype, device), ReduceOp.MAX)
            assert_equal(tensor.float(), torch.stack([values(each, (9,)) for each in range(SIZE)]).amax(0))

        if torch.__version__ >= (2, 16):
            call(dist.gather_single, call.tensor(), out := call.tensor(2 * SIZE, 1) if rank == ROOT else None, ROOT)
            if rank == ROOT:
                assert_equal(out, torch.cat([each.tensor() for each in everyone]))

    run(work)


def test_tensors_of_every_form(device):
    def work(rank):
        warnings.simplefilter("ignore", FutureWarning)
        for case, op in itertools.product(REDUCTIONS + COPIES, (ReduceOp.SUM, ReduceOp.BXOR)):
            case(Caller(rank, None, device, torch.int32, op, width=0))

        dist.all_reduce(scalar := torch.tensor(rank + 1, device=device))
        assert scalar.item() == 6
        dist.all_gather(scalars := [scalar.clone() for _ in range(SIZE)], scalar + rank)
        assert [each.item() for each in scalars] == [6, 7, 8]

        dist.all_gather_into_tensor(
            stacked := torch.empty(SIZE, 2, 4, device=device), scalar.float().expand(2, 4) + rank
        )
        assert_equal(stacked, torch.tensor([6.0, 7, 8]).view(SIZE, 1, 1).expand(SIZE, 2, 4))
        dist.all_gather_into_tensor(stacked.fill_(rank).view(-1), stacked[rank].view(-1))
        assert stacked[:, 0, 0].tolist() == [0, 1, 2]
        dist.broadcast(tensor := scalar.expand(4) if rank == ROOT else scalar.new_zeros(4), ROOT)
        assert tensor.tolist() == [6] * 4

        whole = torch.ones(4, 4, device=device)
        dist.all_reduce(whole[1:3, 1:3])
        assert whole.sum() == 12 + 4 * SIZE
        negated = values(rank, (1,), torch.complex64, device).conj().imag
        dist.all_gather_into_tensor(out := torch.empty(SIZE, device=device), negated)
        assert_equal(out, -torch.cat([values(each, (1,), torch.complex64).imag for each in range(SIZE)]))

        with torch.inference_mode():
            inferred = torch.ones(3, 2, device=device).t()
        for tensor in (inferred, torch.nn.Parameter(torch.ones(3, 2, device=device).t())):
            dist.all_reduce(tensor, async_op=True).wait()
            assert_equal(tensor.detach(), torch.full((2, 3), 3.0))

    run(work)


@pytest.mark.smoke
def test_handles_and_futures(device):
    def work(rank):
        tensors = [torch.full((1000,), float(rank + each), device=device) for each in range(20)]
        handles = [dist.all_reduce(tensor, async_op=True) for tensor in tensors[:-1]]
        dist.all_reduce(tensors[-1])
        for handle in reversed(handles):
            assert handle.wait()
        assert [tensor[-1].item() for tensor in tensors] == [3 + 3 * each for each in range(20)]

        handle = dist.all_reduce(tensor := torch.ones(4, device=device), async_op=True)
        while not handle.is_completed():  # a call that nobody waits for still ends
            time.sleep(0.001)
        assert tensor.tolist() == [3] * 4

        def again(future):
            return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

        assert dist.all_reduce(tensor, async_op=True).get_future().then(again).wait().tolist() == [27] * 4

        for named in (None, device):
            with dist._coalescing_manager(device=named, async_ops=True) as coalesced:
                for each in tensors[:2]:
                    dist.all_reduce(each.fill_(2))
            coalesced.wait()
            assert [each[0].item() for each in tensors[:2]] == [6, 6]

        dist.group.WORLD.allreduce(tensor.fill_(1)).wait()
        dist.group.WORLD.allreduce([tensor]).wait()
        dist.group.WORLD.allreduce([tensor], ReduceOp.MAX).wait()
        dist.group.WORLD.barrier().wait()
        assert tensor.tolist() == [9] * 4

    run(work)


def test_an_asynchronous_call_does_not_wait_for_the_others():
    def work(rank):
        other = dist.new_group()
        first, second = torch.ones(3), torch.full((3,), 2.0)
        calls = [(first, None), (second, other)]
        handles = [dist.all_reduce(each, group=group, async_op=True) for each, group in calls[:: 1 if rank else -1]]
        for handle in handles:
            handle.wait()
        assert (first[0], second[0]) == (3, 6)

    run(work)


@pytest.mark.smoke
def test_objects():
    def work(rank):
        own = {"rank": rank, "text": "é" * 1000 * rank}
        everyones = [{"rank": each, "text": "é" * 1000 * each} for each in range(SIZE)]
        dist.all_gather_object(gathered := [None] * SIZE, own)
        assert gathered == everyones
        dist.gather_object(own, gathered := [None] * SIZE if rank == ROOT else None, ROOT)
        assert rank != ROOT or gathered == everyones
        dist.broadcast_object_list(told := [own, rank], ROOT)
        assert told == [everyones[ROOT], ROOT]
        dist.scatter_object_list(dealt := [None], everyones if rank == ROOT else None, ROOT)
        assert dealt == [own]
        if rank == 0:
            dist.send_object_list(everyones, 2)
        if rank == 2:
            assert dist.recv_object_list(heard := [None] * SIZE, 0) == 0
            assert heard == everyones

    run(work)


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_barrier_waits_for_the_last_rank(tmp_path, asynchronous):
    def work(rank):
        time.sleep(0.1 * rank)
        (tmp_path / str(rank)).touch()
        Caller(rank, asynchronous=asynchronous)(dist.barrier)
        assert len(list(tmp_path.iterdir())) == SIZE

    run(work)
