"""Writes the mapping node's parameters to config/defaults.yaml and docs/interface.md.

`scripts/reference` runs it in the repository's root.
"""

from __future__ import annotations

import json
from pathlib import Path

from sem_nerf_ros.core.config import SettingSpec
from sem_nerf_ros.ros.runtime.settings import DYNAMIC_PARAMETER_NAMES, GROUPS

SPECS = {name: spec for group in GROUPS for name, spec in group.get_specs().items()}
TABLE_HEADER = "| Parameter | Default | Values | Meaning |\n|---|---|---|---|\n"


def format_defaults_file() -> str:
    lines = [
        "# Every parameter of the mapping node at its default. Written by scripts/reference.",
        "/**:",
        "  ros__parameters:",
    ]
    for name, spec in SPECS.items():
        allowed_values = _format_allowed_values(spec)
        suffix = f" ({allowed_values})" if allowed_values else ""
        lines.append(f"    # {spec.description}{suffix}")
        lines.append(f"    {name}: {_format_default(spec)}")
    return "\n".join(lines) + "\n"


def replace_parameter_table(page: str) -> str:
    """Return the Markdown `page` with a regenerated parameter table at its end."""
    rows = []
    for name, spec in SPECS.items():
        cells = [
            f"`{name}` *" if name in DYNAMIC_PARAMETER_NAMES else f"`{name}`",
            f"`{_format_default(spec)}`",
            _format_allowed_values(spec),
            spec.description,
        ]
        rows.append(f"| {' | '.join(cells)} |\n")
    return page.partition(TABLE_HEADER)[0] + TABLE_HEADER + "".join(rows)


def _format_default(spec: SettingSpec) -> str:
    return json.dumps([""] if spec.default == () else spec.default)  # ROS cannot read an empty list


def _format_allowed_values(spec: SettingSpec) -> str:
    if not spec.limits:
        return ", ".join(spec.choices)
    minimum, maximum = spec.limits
    return f"{minimum:.10g} to {maximum:.10g} {spec.unit}".rstrip()


def main() -> None:
    Path("config/defaults.yaml").write_text(format_defaults_file())
    page_path = Path("docs/interface.md")
    page_path.write_text(replace_parameter_table(page_path.read_text()))


if __name__ == "__main__":
    main()
