"""Labelled point clouds (PLY, PCD) and meshes (PLY), with class names in a JSON sidecar file."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from sem_nerf_ros.core.classes import SemanticClass
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.results import Cloud
from sem_nerf_ros.storage.files import check_outputs, open_atomic, resolve_path, translate_os_errors

MAX_FLOAT32_COORDINATE_M = 4096.0  # beyond it, float32 is coarser than half a millimetre
CLASS_ID_COUNT = 1 << 16
MESH_SUFFIXES = (".ply",)
CLOUD_SUFFIXES = (".ply", ".pcd")
PLY_TYPE_NAMES = {"float32": "float", "float64": "double", "uint8": "uchar", "int32": "int"}
PLY_FACE_DTYPE = np.dtype([("vertex_count", "u1"), ("vertex_indices", "<i4", 3)])

FilePath = str | os.PathLike[str]


def get_sidecar_path(path: FilePath) -> Path:
    return resolve_path(path).with_suffix(".classes.json")


def check_export(
    path: FilePath,
    mesh: bool = False,
    classes: Iterable[SemanticClass] = (),
    overwrite: bool = False,
    option: str = "overwrite=True",
) -> None:
    """Raise InputError for a wrong suffix, or if a file would be replaced without `overwrite`.

    `option` is how the error message tells the user to set `overwrite`.
    """
    check_suffix(path, mesh)
    check_outputs([resolve_path(path)], overwrite, option)
    check_legend(get_sidecar_path(path), classes, overwrite, option)


def check_legend(
    path: Path, classes: Iterable[SemanticClass], overwrite: bool, option: str
) -> None:
    """Accept an existing file that lists exactly `classes`, since `a.ply` and `a.pcd` share one."""
    with translate_os_errors(f"read {path}"):
        is_identical = path.is_file() and path.read_bytes() == encode_legend(classes)
        if not is_identical:
            check_outputs([path], overwrite, option)


def check_suffix(path: FilePath, mesh: bool = False) -> str:
    """Return the lower-case suffix of `path`, or raise InputError if it is not supported."""
    suffix = Path(path).suffix.lower()
    supported_suffixes = MESH_SUFFIXES if mesh else CLOUD_SUFFIXES
    if suffix not in supported_suffixes:
        geometry_type = "mesh" if mesh else "cloud"
        raise InputError(
            f"cannot export to {path}: a {geometry_type}'s name must end in "
            f"{' or '.join(supported_suffixes)}"
        )
    return suffix


def write_cloud(
    path: FilePath,
    cloud: Cloud,
    classes: Iterable[SemanticClass],
    photo: bool = False,
    overwrite: bool = False,
) -> None:
    """Write `cloud` in class colours, or in the camera's colours if `photo` is true."""
    classes = list(classes)
    check_export(path, classes=classes, overwrite=overwrite)
    colors = cloud.color if photo else _compute_class_colors(cloud, classes)
    encode = _encode_pcd if check_suffix(path) == ".pcd" else _encode_ply
    _write_files(path, cloud, encode(cloud, colors), classes)


def write_mesh(
    path: FilePath,
    triangles: np.ndarray,
    cloud: Cloud,
    classes: Iterable[SemanticClass],
    photo: bool = False,
    overwrite: bool = False,
) -> None:
    """Write a mesh whose (m, 3) `triangles` index the points of `cloud`."""
    classes = list(classes)
    check_export(path, mesh=True, classes=classes, overwrite=overwrite)
    colors = cloud.color if photo else _compute_class_colors(cloud, classes)
    _write_files(path, cloud, _encode_ply(cloud, colors, triangles), classes)


def encode_class(semantic_class: SemanticClass) -> dict[str, object]:
    return {
        "id": semantic_class.id,
        "ids": list(semantic_class.ids),
        "name": semantic_class.name,
        "color": list(semantic_class.color),
    }


def encode_legend(classes: Iterable[SemanticClass]) -> bytes:
    entries = [encode_class(semantic_class) for semantic_class in classes]
    return json.dumps({"classes": entries}, ensure_ascii=False).encode()


def _compute_class_colors(cloud: Cloud, classes: list[SemanticClass]) -> np.ndarray:
    """Return (n, 3) uint8 colours. Unlabelled points keep the camera's colour."""
    palette = np.zeros((CLASS_ID_COUNT, 3), np.uint8)
    for semantic_class in classes:
        palette[list(semantic_class.ids)] = semantic_class.color
    is_labelled = cloud.labels[:, None] > 0
    return np.where(is_labelled, palette[cloud.labels], cloud.color)


def _create_records(
    cloud: Cloud, normal_names: tuple[str, str, str], format_columns: dict[str, np.ndarray]
) -> np.ndarray:
    """Return an (n,) record array. `format_columns` holds a file format's colour and label."""
    needs_float64 = np.abs(cloud.points).max(initial=0) > MAX_FLOAT32_COORDINATE_M
    # Open3D misreads a PCD file in which positions and normals have different types.
    dtype = "<f8" if needs_float64 else "<f4"
    columns = {
        **dict(zip("xyz", cloud.points.astype(dtype).T)),
        **dict(zip(normal_names, cloud.normals.astype(dtype).T)),
        **format_columns,
        "confidence": cloud.confidence.astype("<f4"),
        "measured": cloud.measured.astype("u1"),
    }
    record_dtype = [(name, column.dtype) for name, column in columns.items()]
    return np.rec.fromarrays(list(columns.values()), dtype=record_dtype)


def _get_field_types(records: np.ndarray) -> dict[str, np.dtype]:
    return {name: records.dtype[name] for name in records.dtype.names or ()}


def _encode_header(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _encode_ply(
    cloud: Cloud, colors: np.ndarray, triangles: np.ndarray | None = None
) -> list[bytes]:
    red, green, blue = colors.T
    columns = {"red": red, "green": green, "blue": blue, "label": cloud.labels.astype("<i4")}
    records = _create_records(cloud, ("nx", "ny", "nz"), columns)
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(records)}"]
    for name, dtype in _get_field_types(records).items():
        header.append(f"property {PLY_TYPE_NAMES[dtype.name]} {name}")
    body = [records.tobytes()]
    if triangles is not None:
        header += [f"element face {len(triangles)}", "property list uchar int vertex_indices"]
        faces = np.empty(len(triangles), PLY_FACE_DTYPE)
        faces["vertex_count"] = 3
        faces["vertex_indices"] = triangles
        body.append(faces.tobytes())
    return [_encode_header([*header, "end_header"]), *body]


def _encode_pcd(cloud: Cloud, colors: np.ndarray) -> list[bytes]:
    """Use the fields of PCL's PointXYZRGBL, whose `rgb` is 0x00RRGGBB reinterpreted as float32."""
    red, green, blue = colors.T.astype("<u4")
    rgb = (red << 16 | green << 8 | blue).view("<f4")
    columns = {"rgb": rgb, "label": cloud.labels.astype("<u4")}
    records = _create_records(cloud, ("normal_x", "normal_y", "normal_z"), columns)
    field_types = _get_field_types(records)
    header = [
        "VERSION 0.7",
        "FIELDS " + " ".join(field_types),
        "SIZE " + " ".join(str(dtype.itemsize) for dtype in field_types.values()),
        "TYPE " + " ".join(dtype.kind.upper() for dtype in field_types.values()),
        "COUNT " + " ".join("1" for _ in field_types),
        f"WIDTH {len(records)}",
        "HEIGHT 1",
        "VIEWPOINT 0 0 0 1 0 0 0",
        f"POINTS {len(records)}",
        "DATA binary",
    ]
    return [_encode_header(header), records.tobytes()]


def _write_files(
    path: FilePath, cloud: Cloud, chunks: list[bytes], classes: list[SemanticClass]
) -> None:
    if not len(cloud.points):
        raise InputError("the map has no surface to export yet")
    output_path = resolve_path(path)
    with translate_os_errors(f"write {output_path}"):
        output_path.parent.mkdir(parents=True, exist_ok=True)
        with open_atomic(output_path) as stream:
            stream.writelines(chunks)
        with open_atomic(get_sidecar_path(output_path)) as stream:
            stream.write(encode_legend(classes))
