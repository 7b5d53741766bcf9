"""What torch runs at the end of `import torch`, wherever this package is installed."""

import importlib


def register() -> None:
    """Makes the back end known to a torch older than 2.14. Later ones find it by its own entry point."""
    import torch

    if (2, 11) <= tuple(map(int, torch.__version__.split(".")[:2])) < (2, 14):
        importlib.import_module("tutti.distributed")  # which registers itself
