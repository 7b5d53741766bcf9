"""Element types, by the names that NumPy, torch and ml_dtypes share."""

import functools
from dataclasses import dataclass

# In the order of tutti.h.
_NAMES = (
    *(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")),
    *("float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64"),
)
_CODES = {name: code for code, name in enumerate(_NAMES)}
_OPS = {name: code for code, name in enumerate(("sum", "prod", "min", "max", "avg"))}

_BOOL_OPS = {"sum": _OPS["max"], "prod": _OPS["min"], "min": _OPS["min"], "max": _OPS["max"]}
_COMPLEX_OPS = {"sum": _OPS["sum"], "avg": _OPS["avg"]}
_COMPLEX_PARTS = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}


@dataclass(frozen=True, slots=True, eq=False)
class Element:
    """The library sees an element as `lanes` of its own type `code`."""

    name: str
    code: int
    lanes: int
    ops: dict[str, int]

    def op(self, name: str) -> int:
        if not isinstance(name, str) or name not in _OPS:
            raise ValueError(f"op is {name!r}; expected one of {', '.join(map(repr, _OPS))}")
        if name not in self.ops:
            raise TypeError(f"x has dtype {self.name}, which has no {name}")
        return self.ops[name]


@functools.cache
def element(name: str, size: int) -> Element:
    """Any type can be copied, as `size` bytes."""
    if name in _CODES:
        return Element(name, _CODES[name], 1, _OPS)
    if name in _COMPLEX_PARTS:
        return Element(name, _CODES[_COMPLEX_PARTS[name]], 2, _COMPLEX_OPS)
    return Element(name, _CODES["uint8"], size, _BOOL_OPS if name == "bool" else {})
