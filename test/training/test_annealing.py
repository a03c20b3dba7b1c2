from sem_nerf_ros.training.annealing import Annealing
from sem_nerf_ros.training.batch import TrainingParameters


def test_steps_shrink_after_the_warm_up_and_a_new_keyframe_restores_them():
    annealing = Annealing()
    initial = TrainingParameters()
    annealing.record_keyframe(10_000)
    assert annealing.advance(initial, 1000) == initial

    annealed = annealing.advance(initial, 10**8)
    assert annealed.annealing_progress == 1
    assert annealed.depthless_steps.feature_limits[1] > initial.depthless_steps.feature_limits[1]

    annealing.record_keyframe(10_000)
    assert annealing.advance(annealed, 1000) == initial
