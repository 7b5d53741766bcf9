"""The plugins for vLLM and SGLang. Each engine calls its entry point in every process, even if tutti is unwanted."""

import os

from tutti._library import Error
from tutti._log import logger
from tutti._setup import variable
from tutti.engines._hooks import SGLANG, VLLM, require_hooks

__all__ = ["enter_sglang", "enter_vllm"]

_ON, _OFF = ("1", "true", "yes", "on"), ("", "0", "false", "no", "off")


def _is_enabled() -> bool:
    value = variable("TUTTI_ENABLE")
    if value.lower() not in _ON + _OFF:
        raise Error(f'TUTTI_ENABLE is "{value}"; expected 0 or 1')
    return value.lower() in _ON


def enter_vllm() -> None:
    if _is_enabled():
        require_hooks(VLLM)
        from tutti.engines import _vllm

        _vllm.install()


def enter_sglang() -> None:
    try:
        if _is_enabled():
            require_hooks(SGLANG)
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
