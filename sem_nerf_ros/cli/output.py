"""Terminal output that several subcommands share."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tqdm import tqdm

MAX_PRINTED_FRAME_ERRORS = 5


def create_progress_bar(
    items: Iterable[Any] | None, description: str, total: float | None = None, unit: str = "frame"
) -> tqdm:
    """Return a progress bar, which is disabled unless stderr is a terminal."""
    return tqdm(items, description, total, unit=unit, disable=None, leave=False)


def print_warning(message: str) -> None:
    """Print to stderr without corrupting a progress bar."""
    tqdm.write(message, file=sys.stderr)


def format_drop_counts(drop_counts: Mapping[str, int]) -> str:
    return "Refused: " + ", ".join(f"{count} for {reason}" for reason, count in drop_counts.items())


def format_frame_errors(frame_errors: Sequence[str]) -> list[str]:
    """Return the first errors of the skipped frames, and a line with their count."""
    if not frame_errors:
        return []
    return [*frame_errors[:MAX_PRINTED_FRAME_ERRORS], f"frames skipped: {len(frame_errors)}"]


def format_assignments(settings: Mapping[str, Any], operator: str = ":=") -> list[str]:
    """Return one shell-quoted `name:=value` argument for each setting."""
    return [
        shlex.quote(f"{name}{operator}{_format_value(value)}") for name, value in settings.items()
    ]


def format_set_options(settings: Mapping[str, Any]) -> list[str]:
    return [f"--set {assignment}" for assignment in format_assignments(settings, "=")]


def _format_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(value)}]"
    return str(value).lower() if isinstance(value, bool) else str(value)
