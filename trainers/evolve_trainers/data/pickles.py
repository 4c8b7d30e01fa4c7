"""Reading a pickle of arrays and plain data. A pickle can otherwise run any code."""

from __future__ import annotations

import io
import pickle
import pickletools
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray


class _Type:
    """Stands in for `numpy.dtype`, which trusts a pickle's state and may crash on a damaged one."""

    def __init__(self, code: str, *_: object) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code  # the byte order


class _Array:
    """Stands in for `numpy.ndarray`, which would set aside memory for any shape."""

    values: NDArray[Any]

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, kind, is_fortran, content = state
        self.values = _from_buffer(content, kind, shape, "F" if is_fortran else "C")


def _from_buffer(content: Any, kind: _Type, shape: Any, order: Any) -> NDArray[Any]:
    if not re.fullmatch(r"[<>|][uifSU]\d{1,3}", kind.code):
        raise ValueError("it has an array of neither numbers nor text")
    content = _encode(content) if isinstance(content, str) else content  # from Python 2
    return np.frombuffer(content, kind.code).reshape(shape, order=order)


def _encode(text: str, _: object = None) -> bytes:
    return str.encode(text, "latin1")


_ADMITTED: dict[str, Callable[..., Any]] = {
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "numpy.ndarray": _Array,
    "numpy.dtype": _Type,
    "_codecs.encode": _encode,  # how Python 3 writes bytes in protocol 2
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if admitted := _ADMITTED.get(f"{module.replace('numpy._core', 'numpy.core')}.{name}"):
            # Wrapped, since a pickle can set the attributes of whatever it is handed.
            return lambda *arguments: admitted(*arguments)
        raise ValueError(f"it asks for {module}.{name}, and only arrays are safe")


def unpickle(content: bytes) -> dict[str, Any]:
    """Safely load a pickled dict of arrays and plain data. Raise ValueError for anything else."""
    try:
        # The unpickler sets aside memory for any length or index that it is given.
        with suppress(UnicodeDecodeError):  # Python 2's text protocol is beyond pickletools
            for count, (code, argument, _) in enumerate(pickletools.genops(content)):
                if code.name.endswith("PUT") and int(argument or 0) > count + 1:
                    raise ValueError("it is damaged")
        loaded = _Unpickler(io.BytesIO(content), encoding="latin1").load()
        return {
            as_text(key): value.values if isinstance(value, _Array) else value
            for key, value in loaded.items()
        }
    except ValueError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise ValueError(f"it is no whole pickle of a dictionary ({error})") from None


def as_text(value: object) -> str:
    if not isinstance(value, str | bytes):
        raise ValueError("it has a name that is not text")
    return value.decode() if isinstance(value, bytes) else str(value)
