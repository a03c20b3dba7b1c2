"""Reading `--params`: flat YAML or a ROS parameter file, of which no key is ignored in silence."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.datasets.text_files import read_text

PARAMETERS_KEY = "ros__parameters"
MISSPELLED_KEY_PATTERN = re.compile(r"ros[\W_]*param\w*", re.IGNORECASE)
MAPPER_NODE_SUFFIXES = ("*", "semantic_mapper")
MAX_NAMESPACE_DEPTH = 16  # YAML aliases can make a document recursive


def read_parameter_file(path: Path) -> dict[str, Any]:
    """Return the mapper's values, as strings or lists of strings."""
    root = _compose_document(path)
    if not any(isinstance(value, yaml.MappingNode) for _, value in root.value):
        return _read_values(path, root)
    sections = list(_find_sections(path, root, "", 0))
    node_names = dict.fromkeys(node_name for node_name, _ in sections)
    mapper_names = [name for name in node_names if name.endswith(MAPPER_NODE_SUFFIXES)]
    if not mapper_names and len(node_names) != 1:
        raise InputError(
            f"{path} has parameters for {', '.join(node_names) or 'no node'}, "
            "but none for semantic_mapper or /**"
        )
    values: dict[str, Any] = {}
    for node_name, section in sections:  # as in ROS, a later section overrides an earlier one
        if node_name in (mapper_names or node_names):
            values |= _read_values(path, section)
    return values


def _compose_document(path: Path) -> yaml.MappingNode:
    # Nodes keep repeated keys and line numbers, and leave scalars as strings until their
    # setting's type is known: a loader would read a frame named `off` as a boolean.
    try:
        root = yaml.compose(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        reason = " ".join(str(error).split()).replace('in "<unicode string>", ', "at ")
        raise InputError(f"{path} is not YAML: {reason}") from None
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path} must hold lines such as 'voxel_size: 0.02'")
    return root


def _find_sections(
    path: Path, mapping: yaml.MappingNode, node_name: str, depth: int
) -> Iterator[tuple[str, yaml.MappingNode]]:
    """Yield the node name and the content of each `ros__parameters` section."""
    for key, value in mapping.value:
        is_mapping = isinstance(value, yaml.MappingNode)
        if key.value == PARAMETERS_KEY:
            if is_mapping:
                yield node_name, value
            elif value.value:
                raise _create_error(path, key, "must be followed by indented 'name: value' lines")
            else:
                yield node_name, yaml.MappingNode(value.tag, [])
        elif MISSPELLED_KEY_PATTERN.fullmatch(str(key.value)):
            raise _create_error(path, key, f"must be {PARAMETERS_KEY}, with two underscores")
        elif not is_mapping or depth >= MAX_NAMESPACE_DEPTH:
            cause = f"is outside a {PARAMETERS_KEY} section; indent it under that key"
            raise _create_error(path, key, cause)
        else:
            yield from _find_sections(path, value, f"{node_name}/{key.value}", depth + 1)


def _read_values(path: Path, mapping: yaml.MappingNode) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, node in mapping.value:
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if not all(isinstance(item, yaml.ScalarNode) for item in (key, *items)):
            raise _create_error(path, key, "must have one value or a list of values")
        value = (
            [item.value for item in items] if isinstance(node, yaml.SequenceNode) else node.value
        )
        if values.setdefault(key.value, value) != value:
            raise _create_error(path, key, "is given a second, different value")
    return values


def _create_error(path: Path, key: yaml.Node, cause: str) -> InputError:
    name = key.value if isinstance(key, yaml.ScalarNode) else "the key"
    return InputError(f"{path} line {key.start_mark.line + 1}: {name} {cause}")
