"""Random edits of the labels on a map of the boxes."""

import numpy as np
from box_maps import SURFACE_POINTS

CLASS_NAMES = ("floor", "wall", "box", "box/crate", "box/step", "pillar")
STROKE_POINT_COUNT = 6
LABELLED_POINTS = SURFACE_POINTS[:: len(SURFACE_POINTS) // 12]  # few, so that labels conflict


def apply_random_edit(mapper, rng):
    name = str(rng.choice(CLASS_NAMES))
    action = rng.choice(["click", "stroke", "remove", "revise"], p=[0.3, 0.3, 0.25, 0.15])
    if action == "remove" and mapper.labels:
        mapper.remove_label(str(rng.choice(list(mapper.labels))))
    elif action == "revise" and mapper.labels:
        mapper.revise_label(str(rng.choice([*mapper.labels, *mapper.removed_labels])), name)
    else:
        point_count = STROKE_POINT_COUNT if action == "stroke" else 1
        offsets_m = np.cumsum(rng.normal(0, 0.01, (point_count, 3)), axis=0)
        mapper.add_label(rng.choice(LABELLED_POINTS) + offsets_m, name)
