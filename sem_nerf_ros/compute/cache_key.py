"""Cache keys of compiled functions. Numba's own key covers one source file, not its imports."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

# Compiler options and overloads, which no function body refers to by name.
_COMPILER_FILES = [
    Path(__file__).with_name(name)
    for name in ("kernel.py", "scalar.py", "vector.py", "voxel_formats.py")
]
_LITERAL_TYPES = (int, float, str, bytes, np.generic, np.dtype, type(None), type(...))


@cache
def compute_cache_key(launcher: Callable[..., Any], body: Callable[..., Any]) -> str:
    """Hash `launcher`'s file, and the bytecode, constants and named tuples that `body` reaches."""
    digest = hashlib.sha256()
    for path in (*_COMPILER_FILES, Path(inspect.getfile(launcher))):
        digest.update(path.read_bytes())
    describer = _Describer(body.__module__.partition(".")[0])
    digest.update("\n".join(describer.describe(body)).encode())
    return digest.hexdigest()[:12]


class _Describer:
    """Lists what a value contributes to machine code, following references within `package`."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._visited: set[Any] = set()

    def describe(self, value: Any) -> Iterator[str]:
        value = getattr(value, "body", value)  # a `HostFunction` or a `Kernel`
        if isinstance(value, _LITERAL_TYPES):
            yield f"{type(value).__name__} {value!r}"
        elif isinstance(value, np.ndarray):
            yield f"{value.dtype} {value.shape} {value.tobytes().hex()}"
        elif isinstance(value, tuple | list | frozenset):
            yield f"{getattr(value, '_fields', 'sequence')} {len(value)}"
            for item in sorted(value, key=repr) if isinstance(value, frozenset) else value:
                yield from self.describe(item)
        elif isinstance(value, CodeType):
            yield f"{value.co_code.hex()} {value.co_names} {value.co_varnames}"
            yield from self.describe(value.co_consts)
        elif isinstance(value, slice):
            yield repr(value)
        else:
            name = getattr(value, "__name__", type(value).__name__)
            yield f"{getattr(value, '__module__', '')} {name} {getattr(value, '_fields', '')}"
            if isinstance(value, FunctionType) and self._mark_visited(value):
                yield from self._describe_function(value)

    def _mark_visited(self, definition: Any) -> bool:
        """Mark a function or class as visited, and return whether it is new and in the package."""
        if definition in self._visited or not self._is_in_package(definition.__module__):
            return False
        self._visited.add(definition)
        return True

    def _is_in_package(self, module_name: str) -> bool:
        return module_name.partition(".")[0] == self._package

    def _describe_function(self, function: FunctionType) -> Iterator[str]:
        closure_values = [cell.cell_contents for cell in function.__closure__ or ()]
        yield from self.describe((function.__code__, function.__defaults__, closure_values))
        names = list(dict.fromkeys(_list_names(function.__code__)))
        namespaces = [function.__globals__]
        for namespace in namespaces:  # grows with each `module.attribute` access
            for value in (namespace[name] for name in names if name in namespace):
                yield from self.describe(value)
                if not isinstance(value, ModuleType) or not self._is_in_package(value.__name__):
                    continue
                if not any(vars(value) is other for other in namespaces):
                    namespaces.append(vars(value))
        yield from self._describe_named_tuples(function.__globals__)

    def _describe_named_tuples(self, namespace: dict[str, Any]) -> Iterator[str]:
        """Arguments are named tuples, and machine code addresses their fields by position."""
        for value in namespace.values():
            if inspect.isclass(value) and issubclass(value, tuple) and self._mark_visited(value):
                yield from self.describe(value)
                yield from self._describe_named_tuples(vars(inspect.getmodule(value)))


def _list_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names in `code` and in the functions nested in it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)
