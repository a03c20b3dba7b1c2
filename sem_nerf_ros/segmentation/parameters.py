"""The fitted constants of the surface graph. `evaluation/tuning.py` searches over them.

Areas are in surfels and lengths in grid units. Every field is a float, so that each compiled
function has one signature.
"""

from __future__ import annotations

from typing import NamedTuple


class BoundaryParameters(NamedTuple):
    """The coefficients of the equations in `boundaries.compute_boundaries`."""

    crease_convex_weight: float = 0.06
    crease_step_weight: float = 0.18
    crease_roughness_weight: float = 4.5
    relief_convex_weight: float = 0.5
    relief_offset: float = 0.3
    relief_roughness_weight: float = 2.8
    relief_weight: float = 0.18
    contrast_offset: float = 0.15
    contrast_texture_weight: float = 3.2
    contrast_weight: float = 0.27


class MergeParameters(NamedTuple):
    """How much the difference between two whole regions adds to their boundary's strength."""

    chroma_weight: float = 6.0  # relative to lightness, on squared differences
    half_weight_area: float = 40.0  # at which the smaller region halves the term
    concave_weight: float = 0.57
    color_weight: float = 0.14
    color_scale: float = 0.54
    offset: float = 0.02


class RegionParameters(NamedTuple):
    """The merge heights at which the region tree is cut."""

    part_height: float = 0.27
    object_height: float = 0.38


class SimilarityParameters(NamedTuple):
    """The weights of a region's descriptor, and the cost of an edge between similar regions."""

    lightness_weight: float = 5.3
    chroma_weight: float = 23.0
    orientation_weight: float = 1.6
    flatness_weight: float = 1.8
    elevation_weight: float = 0.046
    area_weight: float = 0.7
    vertical_extent_weight: float = 0.25
    position_weight: float = 0.002
    saturation_area: float = 2500.0  # two walls are similar whatever their sizes
    base_cost: float = 0.25
    small_region_cost: float = 12.0  # divided by sqrt(area): small regions match by chance


class EdgeCostParameters(NamedTuple):
    """The coefficients of the cost of an edge between two adjacent patches."""

    cost_per_unit: float = 0.0008
    boundary_weight: float = 10.0
    boundary_min_height: float = 0.1
    boundary_area_exponent: float = 0.2
    leak_weight: float = 4.0
    leak_min_height: float = 0.06
    leak_height_range: float = 0.1
    leak_min_log_area_ratio: float = 2.5


class SegmentationParameters(NamedTuple):
    boundary: BoundaryParameters = BoundaryParameters()
    merge: MergeParameters = MergeParameters()
    region: RegionParameters = RegionParameters()
    similarity: SimilarityParameters = SimilarityParameters()
    edge_cost: EdgeCostParameters = EdgeCostParameters()
