"""Stands in for SGLang's kernels, which PyPI has for no CPU. Every name can be imported, and raises when called."""

import importlib.machinery
import sys


def __getattr__(name):
    if name.startswith("__") or name == "scalar_type":  # SGLang must find that one missing
        raise AttributeError(name)

    def kernel(*_, **__):
        raise NotImplementedError(f"sgl_kernel has no {name} here")

    return kernel


class _Submodules:
    def find_spec(self, name, *_):
        if name.startswith("sgl_kernel.") and name != "sgl_kernel.scalar_type":
            return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, _):
        return None

    def exec_module(self, module):
        module.__getattr__ = __getattr__


sys.meta_path.append(_Submodules())
