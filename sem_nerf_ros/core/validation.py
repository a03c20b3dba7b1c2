"""Checks of the public API's scalar arguments. Each error names the parameter."""

from __future__ import annotations

import numbers
import os
import reprlib
import sys
from typing import Any, TypeVar

from sem_nerf_ros.core.errors import InputError

T = TypeVar("T")


def validate_type(name: str, value: Any, expected_type: type[T]) -> T:
    if not isinstance(value, expected_type):
        raise InputError(
            f"{name} must be of type {expected_type.__name__}, not {type(value).__name__}"
        )
    return value


def validate_number(
    name: str, value: Any, minimum: float = -sys.float_info.max, maximum: float = sys.float_info.max
) -> float:
    """Return a Python or numpy number as a float. The default range is every finite number."""
    if not isinstance(value, numbers.Real):
        raise InputError(f"{name} is {reprlib.repr(value)} but must be a number")
    number = int(value) if isinstance(value, numbers.Integral) else float(value)
    if not minimum <= number <= maximum:
        requirement = _describe_range(minimum, maximum)
        raise InputError(f"{name} is {reprlib.repr(number)} but must be {requirement}")
    return float(number)


def validate_integer(
    name: str, value: Any, minimum: int = 0, maximum: float = sys.float_info.max
) -> int:
    """Return a number without a fractional part, such as 3 or 1e6, as an int."""
    if validate_number(name, value, minimum, maximum) % 1:
        raise InputError(f"{name} is {value} but must be a whole number")
    return int(value)


def validate_path(path: str | os.PathLike[str]) -> None:
    if not isinstance(path, os.PathLike):
        validate_type("path", path, str)


def _describe_range(minimum: float, maximum: float) -> str:
    if maximum < sys.float_info.max:
        return f"from {minimum:g} to {maximum:g}"
    return "finite" if minimum == -maximum else f"{minimum:g} or more"
