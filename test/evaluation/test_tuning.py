import pytest
from box_maps import TRAIN

from sem_nerf_ros.evaluation import tuning
from sem_nerf_ros.evaluation.scene import Scene
from sem_nerf_ros.labels.parameters import LabelParameters


@pytest.fixture(scope="module")
def scene():
    return Scene.from_dataset("boxes", TRAIN)


def test_replacing_one_parameter_leaves_the_others_unchanged():
    change = {"segmentation.merge.offset": 0.5}
    defaults = tuning.flatten_parameters(LabelParameters())
    changed = tuning.flatten_parameters(tuning.replace_parameters(LabelParameters(), change))
    assert changed == defaults | change


def test_defaults_are_nonzero_floats_as_multiplicative_search_requires():
    for name, value in tuning.flatten_parameters(LabelParameters()).items():
        assert isinstance(value, float), name
        assert value != 0, name


@pytest.mark.parametrize(
    ("group", "step_count", "harmful_values"),
    [
        ("segmentation", 5, {"segmentation.edge_cost.leak_min_height": 100.0}),
        ("gain", 5, {"gain.salience_weight": 0.0, "gain.area_weight": 0.0}),
        # The surface graph is first built after 100 steps, and votes are counted once it is stable.
        ("pseudo_label", 200, {"pseudo_label.frequency_exponent": -20.0}),
    ],
)
def test_objective_depends_on_its_group(scene, group, step_count, harmful_values):
    options = tuning.SearchOptions(group, click_count=8, step_count=step_count)
    objective = tuning.SceneObjective(scene, options)
    harmful_parameters = tuning.replace_parameters(LabelParameters(), harmful_values)
    assert objective.compute_miou(harmful_parameters) < objective.compute_miou(LabelParameters())


def test_trials_are_independent(scene):
    options = tuning.SearchOptions("segmentation", click_count=8, step_count=5)
    objective = tuning.SceneObjective(scene, options)
    assert objective.compute_miou(LabelParameters()) == objective.compute_miou(LabelParameters())


def test_search_starts_at_defaults_and_reports_best_trial(scene):
    options = tuning.SearchOptions("segmentation", trial_count=3, click_count=8, step_count=5)
    study = tuning.search_parameters([scene], options)
    defaults = tuning.flatten_parameters(LabelParameters().segmentation, "segmentation.")
    assert study.trials[0].params == defaults
    assert len({trial.value for trial in study.trials}) > 1
    expected_row = f"| mIoU | {study.trials[0].value:.3f} | {study.best_value:.3f} |"
    assert expected_row in tuning.format_study(study)
