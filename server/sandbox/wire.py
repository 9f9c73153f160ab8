"""The child's half of the protocol: results become tagged JSON. `values` reads them back.

JSON is used because the server must be safe whatever bytes a submission writes to its socket.
"""

import struct
from array import array
from collections import deque
from collections.abc import Iterator, MappingView
from itertools import islice
from typing import Any

NUMBER = struct.Struct("!i")
COMMAND = struct.Struct("!ci")
FORK, DISCARD, EXIT_STATUS = b"F", b"D", b"S"
# JSON allows these bytes between values and escapes them inside strings.
RESULT_END, REPORT_END, QUESTION_END = b",\t", b"\n", b"\r"

NOT_LOADED, TOO_MANY_STEPS = "could not be loaded", "ran too many steps"

MAX_ITEMS = 5_000
_NATIVE = frozenset({type(None), bool, float, str})
_DRAINED = (Iterator, MappingView, range, deque, array)
_PRINTED_MODULES = ("datetime", "decimal", "fractions")


def encode(value: Any) -> object:
    """Reduce a value to its plain content, so that no method of it takes part in a comparison."""
    kind = type(value)
    if kind in _NATIVE:
        return value
    if isinstance(value, int):
        # Decimal conversion of a huge integer is quadratic, and Python refuses it.
        return int(value) if value.bit_length() < 64 else {"int": hex(value)}
    if isinstance(value, float | str):
        return value
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": [encode(item) for item in value]}
    if isinstance(value, dict):
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    if isinstance(value, set | frozenset):
        tag = "set" if isinstance(value, set) else "frozenset"
        return {tag: [encode(item) for item in value]}
    if isinstance(value, bytes | bytearray):
        return {"bytes": value.hex()}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, _DRAINED):
        return [encode(item) for item in islice(value, MAX_ITEMS)]  # type: ignore[arg-type]
    if kind.__module__ in _PRINTED_MODULES:
        return {"printed": repr(value)}
    return {"opaque": kind.__name__}
