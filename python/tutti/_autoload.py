"""What torch runs at the end of `import torch`, wherever this package is installed."""

import importlib


def register() -> None:
    """Makes the back end known to a torch older than 2.14. Later ones find it by its own entry point."""
    import torch

    from tutti.engines import warn_if_left_out

    warn_if_left_out()  # here, since an engine that leaves its plugin out still imports torch
    if (2, 11) <= tuple(map(int, torch.__version__.split(".")[:2])) < (2, 14):
        importlib.import_module("tutti.distributed")  # which registers itself
