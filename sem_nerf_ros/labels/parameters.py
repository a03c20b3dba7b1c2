"""The fitted constants of labelling. `evaluation/tuning.py` searches over them.

Areas are in surfels and lengths in grid units.
"""

from __future__ import annotations

from typing import NamedTuple

from sem_nerf_ros.recognition.parameters import BlendParameters, QuestionParameters, ScoreParameters
from sem_nerf_ros.segmentation.parameters import SegmentationParameters


class GainParameters(NamedTuple):
    """The coefficients of a question's expected gain. See `gain.GainEstimator`."""

    # Salience: how likely an object is to have a class of its own.
    salience_weight: float = 3.0
    saturation_area: float = 1400.0
    half_salience_area: float = 35.0
    view_distance_scale: float = 200.0
    view_distance_offset: float = 0.3
    apparent_size_exponent: float = 2.5
    compactness_exponent: float = 2.0
    boundary_height_offset: float = 0.05
    boundary_contrast_offset: float = 0.3
    boundary_contrast_exponent: float = 6.0
    # Novelty: the descriptor distance to the nearest object that has been asked about.
    lightness_weight: float = 4.4
    chroma_weight: float = 11.0
    position_weight: float = 0.005
    size_weight: float = 0.45
    novelty_exponent: float = 4.0
    # Impact: how much of the map is wrong if the object's class is.
    class_fraction_weight: float = 0.7
    area_weight: float = 3e-5
    # The probability that the object's class is wrong.
    even_odds_cost: float = 6.0  # the path cost at which it is 0.5
    odds_exponent: float = 1.7


class ConductanceParameters(NamedTuple):
    """The coefficients of the log conductances in `random_walker.build_walker_graph`."""

    # Between adjacent patches.
    link_offset: float = -0.7
    contact_exponent: float = 1.2
    length_exponent: float = 3.8
    min_area_exponent: float = 1.0
    height_weight: float = 4.9
    faint_height_weight: float = 5.6
    size_contrast_weight: float = 0.7
    strength_weight: float = 11.7
    contrast_weight: float = 4.3
    concavity_weight: float = 1.7
    # Between a patch and the nodes of its regions.
    part_offset: float = -4.2
    object_offset: float = -6.9
    region_area_exponent: float = 2.3
    part_color_weight: float = 1.7
    # Between similar parts.
    similarity_offset: float = 4.5
    similarity_cost_weight: float = 2.9


class PseudoLabelParameters(NamedTuple):
    """The coefficients of voting on label images. See `pseudo_labels.compute_pseudo_labels`."""

    # A region is disputed above a disagreement that depends on whether the source is noisy.
    noisy_source_disagreement: float = 0.03  # the mean over the map, above which it is
    noisy_dispute_threshold: float = 0.08
    clean_dispute_threshold: float = 0.25
    # The weights of a region's votes, relative to a patch's own.
    part_disagreement_weight: float = 8.0
    part_sparsity_weight: float = 1.5
    object_sparsity_weight: float = 2.0
    # Disputes favour rare classes, which segmenters miss more often than they predict wrongly.
    rarity_exponent: float = 0.4
    rarity_vote_offset: float = 30.0
    # The weight of a class's votes in a patch as a seed of the random walker.
    seed_weight: float = 0.15
    seed_vote_exponent: float = 1.35
    seed_area_exponent: float = 0.8
    seed_purity_exponent: float = 1.5
    seed_class_density_exponent: float = -1.6
    # The walker's probability is scaled by powers of the class's votes and colour likelihood.
    frequency_exponent: float = 0.2
    color_exponent: float = 0.2
    conductance: ConductanceParameters = ConductanceParameters()
    # A densely labelled patch of mixed classes has no pseudo-label: its pixels are more precise.
    dense_pixels_per_surfel: float = 0.5
    min_pure_vote_fraction: float = 0.9


class LabelParameters(NamedTuple):
    segmentation: SegmentationParameters = SegmentationParameters()
    gain: GainParameters = GainParameters()
    pseudo_label: PseudoLabelParameters = PseudoLabelParameters()
    score: ScoreParameters = ScoreParameters()
    blend: BlendParameters = BlendParameters()
    question: QuestionParameters = QuestionParameters()
