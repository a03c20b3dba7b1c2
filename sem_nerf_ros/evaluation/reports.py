"""Markdown tables, plots and image grids."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from sem_nerf_ros.evaluation.metrics import CLASS_ID_COUNT

MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|#&]|\b_|_\b")
PALETTE_NAMES = ("tab20", "tab20b", "tab20c")
IMAGE_WIDTH_INCHES = 2.6
TITLE_MARGIN_INCHES = 0.4


def escape_markdown(text: str) -> str:
    """Return `text` on one line, escaped so that Markdown renders it literally."""
    return MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(text.split()))


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    separator = ["---"] * len(header)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, separator, *rows))


def format_mean(values: Sequence[float] | np.ndarray, sign: str = "") -> str:
    """Format the mean of `values`, with their standard deviation if there are several."""
    mean = f"{np.mean(values):{sign}.3f}"
    return f"{mean} ± {np.std(values, ddof=1):.3f}" if len(values) > 1 else mean


def plot_curves(
    path: Path,
    title: str,
    x_label: str,
    curves: Mapping[str, tuple[Sequence[float] | np.ndarray, np.ndarray]],
    is_logarithmic: bool = False,
) -> None:
    """Plot each curve's (seeds, n) mIoUs against its n x values, as their mean and range."""
    figure = Figure((8.5, 4.5), dpi=120, layout="constrained")
    axes = figure.subplots()
    for name, (x, mious) in curves.items():
        (line,) = axes.plot(x, mious.mean(axis=0), marker="o", markersize=3, label=name)
        axes.fill_between(
            x, mious.min(axis=0), mious.max(axis=0), color=line.get_color(), alpha=0.15, linewidth=0
        )
    axes.set(xlabel=x_label, ylabel="mIoU at the test poses", ylim=(0, 1))
    if is_logarithmic:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False, fontsize=9)
    figure.savefig(path)


def create_palette(class_ids: np.ndarray) -> np.ndarray:
    """Return (IDS, 3) RGB colours by class id, with black for void."""
    tables = [colormaps[name](np.arange(colormaps[name].N), bytes=True) for name in PALETTE_NAMES]
    colors = np.concatenate(tables)[:, :3]
    palette = np.zeros((CLASS_ID_COUNT, 3), np.uint8)
    palette[class_ids] = colors[np.arange(len(class_ids)) % len(colors)]
    return palette


def plot_image_grid(
    path: Path, column_titles: Sequence[str], rows: Mapping[str, Sequence[np.ndarray]]
) -> None:
    """Plot `rows`, which maps each row's title to its (h, w, 3) images."""
    height, width = next(iter(rows.values()))[0].shape[:2]
    figure_width = IMAGE_WIDTH_INCHES * len(column_titles) + TITLE_MARGIN_INCHES
    figure_height = IMAGE_WIDTH_INCHES * height / width * len(rows) + TITLE_MARGIN_INCHES
    figure = Figure((figure_width, figure_height), dpi=125, layout="constrained")
    grid = figure.subplots(
        len(rows), len(column_titles), squeeze=False, subplot_kw={"xticks": [], "yticks": []}
    )
    for row_axes, (title, images) in zip(grid, rows.items()):
        row_axes[0].set_ylabel(title, fontsize=9)
        for axes, image in zip(row_axes, images):
            axes.imshow(image)
    for axes, title in zip(grid[0], column_titles):
        axes.set_title(title, fontsize=10)
    figure.savefig(path)
