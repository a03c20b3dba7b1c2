"""The text files of data sets: rows of numbers, as scripts, editors and spreadsheets save them."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import validate_pose
from sem_nerf_ros.storage.files import translate_os_errors

MAX_TEXT_MEGABYTES = 256
MAX_QUOTED_CELL_LENGTH = 40
CELL_PATTERN = re.compile(r"""[^\s,;|"'\[\]]+""")
# A comma is a decimal mark if every comma of the line is inside a number that has no other mark.
DECIMAL_COMMA_PATTERN = re.compile(r"(?<![\d.,])(\d+),(\d+)(?![\d.,])")
# A spreadsheet's errors, such as #DIV/0!, are no comments, but a Markdown fence counts as one.
COMMENT_PATTERN = re.compile(r"(#(?!N/A|[A-Z/0]+[!?])|```).*")
IMAGE_NAME_PATTERN = re.compile(r"\.(png|jpe?g)\b", re.IGNORECASE)
UNIT_PATTERN = re.compile(r"\[.*?\]|\(.*?\)")
INTRINSIC_COLUMNS = {"fx": "f[xu]", "fy": "f[yv]", "cx": "c[xu]|ppx", "cy": "c[yv]|ppy"}
NAMED_INTRINSIC_PATTERN = re.compile(
    r"""\b([fc])_?([xy])\b["']?[ \t:=,;]+["']?([-+.\d][-+.\de]*(?:,\d+)?)""", re.IGNORECASE
)
POSE_COLUMN_COUNTS = (16, 12, 4, 17, 13)  # the last two begin with a frame number or a stamp


class Row(NamedTuple):
    line_number: int
    text: str
    cells: list[str]


class Table(NamedTuple):
    """The rows of a file. A bad row keeps its index, and its values are NaN."""

    line_numbers: list[int]
    values: np.ndarray  # (n, ...)
    errors: dict[int, str]  # by row index

    def get_valid_values(self) -> np.ndarray:
        """Return `values`, or raise the first error."""
        if self.errors:
            raise InputError(self.errors[min(self.errors)])
        return self.values


def read_text(path: Path) -> str:
    with translate_os_errors(f"read {path}"):
        if path.stat().st_size > MAX_TEXT_MEGABYTES * 2**20:
            raise InputError(f"{path} is larger than the limit of {MAX_TEXT_MEGABYTES} MB")
        try:
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def read_rows(path: Path) -> tuple[list[str], list[Row]]:
    """Return the header and comment lines above the first row, and the non-empty rows."""
    header_lines: list[str] = []
    rows: list[Row] = []
    for line_number, line in enumerate(read_text(path).splitlines(), start=1):
        text = COMMENT_PATTERN.sub("", line)
        cells = _split_cells(text)
        if not rows and (not cells or _is_header(cells)):
            header_lines.append(line)
        elif cells and line not in header_lines:  # concatenated files repeat their header
            rows.append(Row(line_number, text, cells))
    if not rows:
        raise InputError(f"{path} has no line that begins with a number")
    return header_lines, rows


def parse_number(cell: str, path: Path, line_number: int) -> float:
    if not _is_number(cell):
        quoted_cell = repr(cell[:MAX_QUOTED_CELL_LENGTH])
        raise InputError(f"{path} line {line_number}: {quoted_cell} is not a number")
    return float(cell)


def read_table(
    path: Path, column_counts: tuple[int, ...], columns: Mapping[str, str] | None = None
) -> Table:
    """Read (n, m) values, with m one of `column_counts`.

    `columns` has the pattern of each column's name. A header with those names decides the order.
    """
    header_lines, rows = read_rows(path)
    [(cell_count, _)] = Counter(len(row.cells) for row in rows).most_common(1)
    indices = _find_columns(path, header_lines, columns, cell_count) if columns else None
    if indices is None:
        cell_count = cell_count if cell_count in column_counts else column_counts[0]
        indices = list(range(cell_count))
    values = np.full((len(rows), len(indices)), np.nan)
    errors = {}
    for row_index, (line_number, _, cells) in enumerate(rows):
        try:
            if len(cells) != cell_count:
                raise InputError(
                    f"{path} line {line_number} has {len(cells)} values, not {cell_count}"
                )
            values[row_index] = [parse_number(cells[i], path, line_number) for i in indices]
        except InputError as error:
            errors[row_index] = str(error)
    return Table([row.line_number for row in rows], values, errors)


def read_pose_table(path: Path) -> Table:
    """Read (n, 4, 4) poses. Each is one line of 16 or 12 numbers, or four lines of four."""
    line_numbers, values, row_errors = read_table(path, POSE_COLUMN_COUNTS)
    row_count, column_count = values.shape
    rows_per_pose = 4 if column_count == 4 else 1
    if row_count % rows_per_pose:
        raise InputError(
            f"{path} has {row_count} lines of four numbers, but each pose needs four lines"
        )
    if column_count % 4:
        keys = values[np.isfinite(values[:, 0]), 0]
        if (np.diff(keys) <= 0).any():
            raise InputError(
                f"{path} has {column_count} columns, so the first must be a frame number or a "
                "stamp, but it does not increase; sort the lines, or remove the extra column"
            )
        values = values[:, 1:]
    if values.shape[1] == 12:
        values = np.c_[values, np.tile((0, 0, 0, 1), (row_count, 1))]
    poses = values.reshape(-1, 4, 4)
    line_numbers = line_numbers[::rows_per_pose]
    errors = {index // rows_per_pose: error for index, error in reversed(row_errors.items())}
    for index, pose in enumerate(poses):
        try:
            pose[:] = validate_pose(pose)
        except InputError as error:
            errors.setdefault(index, f"{path} line {line_numbers[index]}: {error}")
            pose[:] = np.nan
    return Table(line_numbers, poses, errors)


def read_poses(path: Path) -> np.ndarray:
    """Return (n, 4, 4) poses, or raise the error of the first bad row."""
    return read_pose_table(path).get_valid_values()


def read_camera(path: Path, *sizes: tuple[int, int]) -> Camera:
    """Read a 3x3 intrinsic matrix, the same padded to 3x4 or 4x4, or fx, fy, cx and cy.

    Of the image `sizes`, it is taken to be for that whose centre is nearest to cx and cy.
    """
    fx, fy, cx, cy = _read_intrinsics(path)
    width, height = min(sizes, key=lambda size: math.hypot(size[0] / 2 - cx, size[1] / 2 - cy))
    has_valid_focal_lengths = fx > 0 and fy > 0 and np.isfinite(fx + fy)
    if not (has_valid_focal_lengths and 0 < cx < width and 0 < cy < height):
        raise InputError(
            f"{path} gives fx, fy, cx, cy as {fx:g}, {fy:g}, {cx:g}, {cy:g}, "
            f"which cannot be for {width}x{height} images"
        )
    camera = Camera(width, height, fx, fy, cx, cy)
    try:
        camera.check_field_of_view()
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return camera


def _read_intrinsics(path: Path) -> list[float]:
    named_values: dict[str, float] = {}
    for line_number, line in enumerate(read_text(path).splitlines(), start=1):
        for letter, axis, cell in NAMED_INTRINSIC_PATTERN.findall(line.partition("#")[0]):
            name = f"{letter}{axis}".lower()
            value = parse_number(cell.replace(",", "."), path, line_number)
            if named_values.setdefault(name, value) != value:
                raise InputError(f"{path} line {line_number} gives {name} a second value")
    if named_values:
        if missing_names := [name for name in INTRINSIC_COLUMNS if name not in named_values]:
            raise InputError(f"{path} gives no value for {' or '.join(missing_names)}")
        return [named_values[name] for name in INTRINSIC_COLUMNS]
    table = read_table(path, (3, 4, 9, 16, 1), INTRINSIC_COLUMNS).get_valid_values()
    if table.size == len(INTRINSIC_COLUMNS):
        return table.ravel().tolist()
    if table.size in (9, 12, 16):
        K = table.reshape(math.isqrt(table.size), -1)
        if K[2, :3].tolist() == [0, 0, 1]:
            return [K[0, 0], K[1, 1], K[0, 2], K[1, 2]]
    raise InputError(f"{path} must hold the rows fx 0 cx, 0 fy cy and 0 0 1, or fx fy cx cy")


def _split_cells(text: str) -> list[str]:
    text = re.sub(r'"([-+]?\d+),(\d+(?:[eE][-+]?\d+)?)"', r"\1.\2", text)
    if "," in text and "," not in (converted := DECIMAL_COMMA_PATTERN.sub(r"\1.\2", text)):
        text = converted
    return CELL_PATTERN.findall(text.replace("\N{MINUS SIGN}", "-"))


def _find_columns(
    path: Path, header_lines: list[str], columns: Mapping[str, str], cell_count: int
) -> list[int] | None:
    """Return the index of each of `columns`, or None if no header line names them all."""
    for line in reversed(header_lines):
        line = UNIT_PATTERN.sub("", line.lower()).lstrip("#% ")
        cells = re.split("[,;\t]", line) if re.search("[,;\t]", line) else line.split()
        # A leading word, as in "# format: timestamp tx ...", names no column.
        names = [re.sub(r"[\W_]", "", cell) for cell in cells]
        names = names[-cell_count:] if names[-1:] != [""] else names[:cell_count]
        indices: list[int] = []
        for pattern in columns.values():
            matches = [index for index, name in enumerate(names) if re.fullmatch(pattern, name)]
            indices += [index for index in matches if index not in indices][:1]
        if len(indices) == len(columns):
            return indices if len(names) == cell_count else None
        if len(names) == cell_count == len(columns) and indices != sorted(indices):
            raise InputError(
                f"{path} has the header {' '.join(names)!r}, whose column order cannot be "
                f"followed; name the columns {' '.join(columns)}"
            )
    return None


def _is_header(cells: list[str]) -> bool:
    """A row that ends in two numbers or names an image is data, even if its first cell is bad."""
    ends_in_numbers = len(cells) >= 3 and all(map(_is_number, cells[-2:]))
    names_image = any(map(IMAGE_NAME_PATTERN.search, cells))
    return not (_is_number(cells[0]) or ends_in_numbers or names_image)


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True
