"""What the operator has seen stays, until labels or frames change."""

import numpy as np
from box_maps import OBJECT_POINTS, SURFACE_POINTS


def test_training_after_a_click_keeps_the_patches_and_the_classes(blank):
    for name, point in OBJECT_POINTS.items():
        blank.add_label(point, name)
    patches = blank._backbone.propagator.graph.patches.copy()
    labels = blank.query(SURFACE_POINTS).labels
    blank.train(steps=450)
    np.testing.assert_array_equal(blank._backbone.propagator.graph.patches, patches)
    assert np.mean(blank.query(SURFACE_POINTS).labels != labels) < 0.005
