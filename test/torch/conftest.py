import os

import pytest

# Ranks are forks of this process, which therefore must not start CUDA, not even to look for it.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
os.environ["OMP_NUM_THREADS"] = "1"

import torch

if not torch.cuda.is_available():  # they may start a GPU as they load; otherwise this spares every rank seconds
    import torch._dynamo
    import torch.distributed.tensor

pytest.register_assert_rewrite("jobs")


def pytest_configure(config):
    config.addinivalue_line("markers", "smoke: also run on the versions of torch between the oldest and the newest")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return torch.device("cuda", 0) if request.param == "cuda" else torch.device("cpu")


@pytest.fixture(params=["cuda"])
def gpu(request):
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return torch.device(request.param, 0)
