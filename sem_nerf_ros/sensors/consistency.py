"""The consistency test of one camera's frames, which `check`, `map` and the node all run."""

from __future__ import annotations

import math
import threading
import time
from collections import deque

import numpy as np

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import PoseThreshold
from sem_nerf_ros.core.results import Images
from sem_nerf_ros.sensors.color_registration import MAX_REGISTRATION_VIEWS, RegistrationEstimator
from sem_nerf_ros.sensors.depth_consistency import DepthView, ViewPairs
from sem_nerf_ros.sensors.diagnosis import MIN_PAIRS, Finding, PoseDiagnosis, PoseLog
from sem_nerf_ros.sensors.settings import SensorSettings

MIN_BASELINE = PoseThreshold(0.15, math.radians(10))  # closer views agree under any mistake
UNPOSED_VIEW_INTERVAL_S = 0.5
MIN_CLOCK_REWIND_S = 1.0
MAX_VIEWS = 24
MAX_LOGGED_POSES = 4096
# The test runs whenever the count of views has doubled, or has grown by the maximum.
FIRST_LIVE_VIEW_COUNT = 4
MAX_VIEWS_BETWEEN_RUNS = 192
MAX_LIVE_CPU_FRACTION = 0.05  # of one core; the first runs coincide with the most keyframes
MAX_LIVE_INTERVAL_S = 10.0  # a first run may have spent its time compiling


class ConsistencyTest:
    """If `is_live`, it runs on its own thread, and each run replaces the earlier findings."""

    def __init__(self, settings: SensorSettings, is_live: bool = False) -> None:
        self.view_count = 0
        self.match_fraction: float | None = None  # of the depths in successive views
        self._settings = settings
        self._is_live = is_live
        self._depth_scale = 0.0
        self._pose_log: deque[tuple[float, np.ndarray]] = deque(maxlen=MAX_LOGGED_POSES)
        self._views: deque[DepthView] = deque(maxlen=MAX_VIEWS)
        self._last_view_stamp_s = -math.inf
        self._registration = RegistrationEstimator()
        self._findings: dict[str, Finding] = {}  # by reason
        self._tested_view_count = 0
        self._due_view_count = FIRST_LIVE_VIEW_COUNT if is_live else MAX_VIEWS
        self._run_lock = threading.Lock()
        self._schedule_lock = threading.Lock()
        self._next_run_time = 0.0  # on the monotonic clock
        self._has_label_image = False
        self._has_labelled_pixel = False

    @property
    def has_posed_views(self) -> bool:
        return bool(self._views)

    @property
    def findings(self) -> list[Finding]:
        findings = list(self._findings.values())
        if self._settings.palette and self._has_label_image and not self._has_labelled_pixel:
            message = (
                "no pixel of the label images has a colour of label_colors; "
                "write the colours as RGB, not BGR, and send the images raw or as PNG"
            )
            findings.append(Finding("label_colors", message, stream="labels"))
        return findings

    def record_pose(self, stamp_s: float, pose: np.ndarray | None) -> bool:
        """Record a frame's pose. Return whether to pass the frame to `add_view`."""
        if pose is None:
            return abs(stamp_s - self._last_view_stamp_s) >= UNPOSED_VIEW_INTERVAL_S
        if self._pose_log and stamp_s <= self._pose_log[-1][0]:
            if stamp_s > self._pose_log[-1][0] - MIN_CLOCK_REWIND_S:
                return False  # a repeated or reordered frame
            self._views.clear()
            self._pose_log.clear()
        self._pose_log.append((stamp_s, pose))
        return not self._views or MIN_BASELINE.is_exceeded(self._views[-1].T_world_camera, pose)

    def record_labels(self, labels: np.ndarray | None) -> None:
        if labels is not None and self._settings.palette and not self._has_labelled_pixel:
            self._has_labelled_pixel = bool(labels.any())
            self._has_label_image = True

    def add_view(
        self,
        camera: Camera,
        stamp_s: float,
        pose: np.ndarray | None,
        images: Images,
        depth_scale: float,
    ) -> None:
        """`depth_scale` is the number of values per metre with which the depth was decoded."""
        if images.depth is None:
            return
        self._depth_scale = depth_scale
        self._last_view_stamp_s = stamp_s
        if pose is not None:
            self._views.append(DepthView(camera, stamp_s, pose, images.depth).subsample())
        # A live test runs only when it is due, and reads only the last views before that.
        is_retained = self._due_view_count - self.view_count <= MAX_REGISTRATION_VIEWS
        if images.color is not None and (is_retained or not self._is_live):
            self._registration.add_view(camera, images.depth, images.color)
        self.view_count += 1
        if self.view_count >= self._due_view_count:
            self._due_view_count += min(self.view_count, MAX_VIEWS_BETWEEN_RUNS)
            if self._is_live:
                threading.Thread(
                    target=self._run_live_test, name="consistency", daemon=True
                ).start()
            else:
                self.update_findings()

    def update_findings(self) -> list[Finding]:
        """Test the last views, unless that has been done."""
        with self._run_lock:
            if self._tested_view_count < self.view_count:
                self._tested_view_count = self.view_count
                results = (self._diagnose_poses(), self._diagnose_registration())
                findings = {finding.reason: finding for finding in results if finding}
                self._findings = findings if self._is_live else findings | self._findings
        return self.findings

    def _run_live_test(self) -> None:
        """Wait until the earlier runs have taken at most `MAX_LIVE_CPU_FRACTION`, then test."""
        with self._schedule_lock:
            time.sleep(max(0.0, self._next_run_time - time.monotonic()))
            start_time = time.monotonic()
            self.update_findings()
            interval_s = min(time.thread_time() / MAX_LIVE_CPU_FRACTION, MAX_LIVE_INTERVAL_S)
            self._next_run_time = start_time + interval_s

    def _diagnose_poses(self) -> Finding | None:
        views = list(self._views)
        views = [view for view in views if view.camera == views[-1].camera]
        entries = list(self._pose_log)
        if min(len(views), len(entries)) <= MIN_PAIRS:
            return None
        stamps_s, poses = zip(*entries)
        pose_log = PoseLog(np.array(stamps_s), np.array(poses))
        diagnosis = PoseDiagnosis(ViewPairs(views), pose_log, self._settings, self._depth_scale)
        self.match_fraction = diagnosis.match_fraction
        return diagnosis.find_cause()

    def _diagnose_registration(self) -> Finding | None:
        estimate = self._registration.estimate_registration()
        if estimate is None:
            return None
        residual, displacement = estimate
        value = self._settings.registration.append_residual(residual).format_setting()
        message = (
            f"the colour is not registered to the depth, and is off by {displacement:.1%} of the "
            f"image width on average; set color_registration:={value}"
        )
        settings = {"color_registration": value}
        return Finding("color_registration", message, settings, is_certain=True, stream="color")
