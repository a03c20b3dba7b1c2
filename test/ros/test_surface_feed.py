"""SurfaceFeed with a real mapper, advanced one slice at a time."""

import threading
from types import SimpleNamespace

import pytest
from box_maps import OBJECT_POINTS, TRAIN, create_x_translation

from sem_nerf_ros.ros.runtime import surface_feed
from sem_nerf_ros.ros.runtime.lazy_publishing import Version
from sem_nerf_ros.ros.runtime.sliced_jobs import SlicedJobRunner
from sem_nerf_ros.ros.runtime.surface_feed import SurfaceFeed
from sem_nerf_ros.ros.tools.process import wait_until

ONE_SLICE_BUDGET_S = 1e-4


class FeedDriver:
    def __init__(self, mapper, precompute=None):
        self._mapper = mapper
        self._runner = SlicedJobRunner()
        self.error = None
        context = SimpleNamespace(
            mapper=mapper,
            map_generation=1,
            get_version=lambda *extra: Version((mapper.label_revision, *extra), mapper.revision),
        )
        self.feed = SurfaceFeed(context, self._runner, self._extract_cloud, precompute)
        self.feed.publishers.append(SimpleNamespace(subscriber_count=1))

    def advance_feed(self):
        self.feed.poll_jobs()
        self._runner.run_jobs(ONE_SLICE_BUDGET_S)
        self.feed.poll_jobs()

    def advance_until(self, condition):
        wait_until(lambda: self.advance_feed() or condition(), "the feed")

    def wait_for_cloud(self):
        self.advance_until(lambda: not self.feed.is_outdated)
        return self.feed.get_value()

    def _extract_cloud(self, previous):
        if self.error:
            raise self.error
        return self._mapper.extract_cloud_in_slices(
            max_points=10_000, reuse_surface=previous is not None
        )


@pytest.fixture(autouse=True)
def disable_rate_limit(monkeypatch):
    monkeypatch.setattr(surface_feed, "DEFAULT_PERIOD_S", 0.0)
    monkeypatch.setattr(surface_feed, "DEFAULT_TIME_FRACTION", 1.0)


def test_label_does_not_wait_for_a_running_refresh(taught):
    has_started, may_finish = threading.Event(), threading.Event()
    driver = FeedDriver(taught, lambda _: has_started.set() or may_finish.wait(60))
    driver.wait_for_cloud()
    first_version = driver.feed.version
    taught.train(steps=1)
    driver.advance_until(has_started.is_set)
    label = taught.add_label(OBJECT_POINTS["pillar"], "column")
    assert driver.feed.is_outdated
    assert label.class_id in driver.wait_for_cloud().labels
    assert driver.feed.version.scene_state == first_version.scene_state

    may_finish.set()  # the refreshed cloud lacks the label, and must not replace this one as it is
    while driver.feed.version.scene_state == first_version.scene_state:
        driver.advance_feed()
        assert label.class_id in driver.feed.get_value().labels


def test_loop_closure_during_a_refresh_moves_every_point(taught):
    driver = FeedDriver(taught)
    driver.advance_feed()
    assert driver.feed.get_value() is None
    taught.correct_poses(TRAIN.stamps, create_x_translation(5) @ TRAIN.poses)
    taught.train(seconds=0)
    assert driver.wait_for_cloud().points[:, 0].min() > 3


def test_error_is_raised_to_the_topics_until_a_retry_succeeds(taught):
    driver = FeedDriver(taught)
    driver.error = MemoryError("no memory")
    with pytest.raises(MemoryError):
        driver.wait_for_cloud()
    failed_version = driver.feed.version
    driver.error = None
    driver.advance_until(lambda: driver.feed.version != failed_version)
    assert len(driver.feed.get_value().points) > 1000
