"""Conversions between PointCloud2 messages and NumPy arrays."""

from __future__ import annotations

import numpy as np
from sensor_msgs.msg import PointCloud2, PointField
from std_msgs.msg import Header

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.ros.common.messages import pack_array

MAX_POINT_COUNT = 1 << 22
FORMAT_BY_DATATYPE = {
    PointField.INT8: "i1",
    PointField.UINT8: "u1",
    PointField.INT16: "i2",
    PointField.UINT16: "u2",
    PointField.INT32: "i4",
    PointField.UINT32: "u4",
    PointField.FLOAT32: "f4",
    PointField.FLOAT64: "f8",
}
DATATYPE_BY_FORMAT = {name: datatype for datatype, name in FORMAT_BY_DATATYPE.items()}
LABELLED_POINT_DTYPE = np.dtype(
    [
        ("x", "<f4"),
        ("y", "<f4"),
        ("z", "<f4"),
        ("rgb", "<f4"),  # as in PCL: the bytes blue, green, red and 0, declared as a float
        ("label", "<u4"),
        ("confidence", "<f4"),
    ]
)
# The same memory, with x, y, z and the colour bytes each assignable at once.
_GROUPED_POINT_DTYPE = np.dtype(
    [("xyz", "<f4", 3), ("bgr", "u1", 3), ("alpha", "u1"), ("label", "<u4"), ("confidence", "<f4")]
)


def read_fields(cloud: PointCloud2) -> np.ndarray:
    """Return an (h, w) structured view of the message's points."""
    point_count = cloud.height * cloud.width
    if point_count > MAX_POINT_COUNT:
        raise InputError(f"a cloud of {point_count} points is over the limit of {MAX_POINT_COUNT}")
    shape = (cloud.height, cloud.width)
    row_step = max(cloud.row_step, cloud.width * cloud.point_step)
    try:
        dtype = _get_point_dtype(cloud)
        return np.ndarray(shape, dtype, cloud.data, strides=(row_step, cloud.point_step))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"the cloud's fields do not describe its data: {error}") from error


def read_points(cloud: PointCloud2) -> np.ndarray:
    """Return the message's positions as (h, w, 3) float64."""
    fields = read_fields(cloud)
    if not {"x", "y", "z"} <= set(fields.dtype.names or ()):
        raise InputError("the cloud has no fields x, y and z")
    return np.stack([fields[axis] for axis in "xyz"], axis=-1, dtype=np.float64)


def create_labelled_cloud(
    header: Header,
    points: np.ndarray,
    colors: np.ndarray,
    labels: np.ndarray,
    confidence: np.ndarray,
) -> PointCloud2:
    """`points` is (h, w, 3), `colors` (h * w, 3) RGB, and `labels` and `confidence` (h * w,)."""
    records = np.zeros(len(labels), _GROUPED_POINT_DTYPE)
    records["xyz"] = points.reshape(-1, 3)
    records["bgr"] = colors[:, ::-1]
    records["label"] = labels
    records["confidence"] = confidence
    organized = records.view(LABELLED_POINT_DTYPE).reshape(points.shape[:2])
    return create_cloud(header, organized, is_dense=bool(np.isfinite(points).all()))


def create_cloud(header: Header, records: np.ndarray, is_dense: bool = False) -> PointCloud2:
    """`records` is an (h, w) little-endian structured array."""
    fields = []
    for name, (dtype, offset, *_) in (records.dtype.fields or {}).items():
        datatype = DATATYPE_BY_FORMAT[f"{dtype.kind}{dtype.itemsize}"]
        fields.append(PointField(name=name, offset=offset, datatype=datatype, count=1))
    height, width = records.shape
    return PointCloud2(
        header=header,
        height=height,
        width=width,
        fields=fields,
        point_step=records.itemsize,
        row_step=width * records.itemsize,
        data=pack_array(records),
        is_dense=is_dense,
    )


def _get_point_dtype(cloud: PointCloud2) -> np.dtype:
    byte_order = ">" if cloud.is_bigendian else "<"
    fields = {field.name: field for field in cloud.fields}
    return np.dtype(
        {
            "names": list(fields),
            "formats": [
                byte_order + FORMAT_BY_DATATYPE[field.datatype] for field in fields.values()
            ],
            "offsets": [field.offset for field in fields.values()],
            "itemsize": cloud.point_step,
        }
    )
