"""The plugins for vLLM and SGLang. Each engine calls its entry point in every process, even if tutti is unwanted."""

import os

from tutti._library import Error
from tutti._log import logger
from tutti._setup import variable
from tutti.engines._hooks import SGLANG, VLLM, Engine, require_hooks

__all__ = ["enter_sglang", "enter_vllm"]

_ON, _OFF = ("1", "true", "yes", "on"), ("", "0", "false", "no", "off")


def _start(engine: Engine) -> bool:
    """Whether tutti is wanted."""
    value = variable("TUTTI_ENABLE")
    if value.lower() not in _ON + _OFF:
        raise Error(f'TUTTI_ENABLE is "{value}"; expected 0 or 1')
    if value.lower() in _OFF:
        return False
    require_hooks(engine)
    # An engine uses a call's output without asking whether it is good. As a variable, this also holds for its process
    # groups, whatever TORCH_NCCL_ASYNC_ERROR_HANDLING says.
    os.environ["TUTTI_ON_FAILURE"] = variable("TUTTI_ON_FAILURE") or "exit-in-call"
    return True


def enter_vllm() -> None:
    if _start(VLLM):
        from tutti.engines import _vllm

        _vllm.install()


def enter_sglang() -> None:
    try:
        if _start(SGLANG):
            from tutti.engines import _sglang

            _sglang.install()
    except Exception as error:  # SGLang would log it, and go on with NCCL
        raise SystemExit(f"tutti: error: {error}") from error


def warn_if_left_out() -> None:
    """An engine that is given a list of plugins calls no others."""
    if variable("TUTTI_ENABLE").lower() not in _ON:
        return
    # To SGLang an empty list is no list.
    lists = {"VLLM_PLUGINS": os.environ.get("VLLM_PLUGINS"), "SGLANG_PLUGINS": os.environ.get("SGLANG_PLUGINS") or None}
    for name, listed in lists.items():
        if listed is not None and "tutti" not in map(str.strip, listed.split(",")):
            logger.warning('TUTTI_ENABLE has no effect, since %s is "%s"; add tutti to that list', name, listed)
