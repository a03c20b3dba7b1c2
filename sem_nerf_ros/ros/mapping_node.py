"""The mapping node.

The main thread owns the mapper. A second thread receives messages, a third answers services, and
a fourth builds and publishes the large messages.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import sem_nerf_ros
from sem_nerf_ros.core.config import Config
from sem_nerf_ros.mapping.persistence import MapStore, StoreSettings
from sem_nerf_ros.ros.common.lifecycle import IsRunning, run_in_thread, run_node
from sem_nerf_ros.ros.common.managed_node import LifecycleSettings, ManagedNode
from sem_nerf_ros.ros.common.parameters import Parameters
from sem_nerf_ros.ros.common.polling import Poller, ServiceExecutor
from sem_nerf_ros.ros.inputs.console_topics import ConsoleTopics
from sem_nerf_ros.ros.inputs.displayed_map import DisplayedMap
from sem_nerf_ros.ros.inputs.labelling import LabelInputs
from sem_nerf_ros.ros.inputs.map_parameters import MapParameters
from sem_nerf_ros.ros.inputs.sensor_topics import SensorTopics
from sem_nerf_ros.ros.inputs.services import Services
from sem_nerf_ros.ros.outputs.diagnostics import Diagnostics
from sem_nerf_ros.ros.outputs.image_clicks import ImageClicks
from sem_nerf_ros.ros.outputs.label_topics import LabelTopics
from sem_nerf_ros.ros.outputs.local_frame import LocalFrame
from sem_nerf_ros.ros.outputs.map_topics import MapTopics
from sem_nerf_ros.ros.outputs.planning_topics import PlanningTopics
from sem_nerf_ros.ros.outputs.query_topics import QueryTopics
from sem_nerf_ros.ros.outputs.rviz import RvizControls
from sem_nerf_ros.ros.outputs.text_requests import TextRequests
from sem_nerf_ros.ros.outputs.view_topics import LiveViewTopics
from sem_nerf_ros.ros.runtime.context import NodeContext
from sem_nerf_ros.ros.runtime.error_log import ErrorLog
from sem_nerf_ros.ros.runtime.heap_trimming import HeapTrimmer
from sem_nerf_ros.ros.runtime.jobs import JobQueue
from sem_nerf_ros.ros.runtime.settings import DYNAMIC_PARAMETER_NAMES, GROUPS, StartupSettings
from sem_nerf_ros.ros.runtime.sliced_jobs import SlicedJobRunner
from sem_nerf_ros.ros.runtime.trainer import Trainer
from sem_nerf_ros.sensors.frame_pipeline import FramePipeline
from sem_nerf_ros.sensors.settings import SensorSettings

MAX_PENDING_EDITS = 1024
STAGE_BUDGET_S = 0.05  # for each kind of work in one iteration of the main loop
SLICED_JOB_BUDGET_S = 0.02
BUSY_TRAINING_BUDGET_S = 0.02  # while other work is pending
GIL_SWITCH_INTERVAL_S = 0.001  # after each kernel, the main thread may wait this long for the GIL
SHUTDOWN_EDIT_BUDGET_S = 2.0  # of the 5 s that `ros2 launch` allows for the shutdown


class MappingNode(ManagedNode):
    def __init__(self) -> None:
        super().__init__("semantic_mapper")
        parameters = Parameters(self, *GROUPS, dynamic_names=DYNAMIC_PARAMETER_NAMES)
        device = parameters[StartupSettings].device
        self.get_logger().info(
            "Loading kernels. The first start on a machine compiles them, "
            "which takes a minute or two."
        )
        sem_nerf_ros.Mapper.warm_up(device)
        self._heap_trimmer = HeapTrimmer()

        create_mapper = partial(sem_nerf_ros.Mapper, parameters[Config], device=device)
        node_name = self.get_fully_qualified_name()
        self._map_store = MapStore(
            parameters[StoreSettings], create_mapper, device, node_name=node_name
        )
        self._pipeline = FramePipeline(
            parameters[SensorSettings], resolve_topic=self.resolve_topic_name
        )
        self._poller = Poller(self)
        self._error_log = ErrorLog(self.get_logger())
        self._wake_event = threading.Event()  # set when there is new work for the main thread
        # Labels and services share one queue, so that a save contains all labels sent before it.
        self._edit_queue = JobQueue(MAX_PENDING_EDITS, self._wake_event.set)
        self._output_executor = ThreadPoolExecutor(1, "outputs")

        # Not `_context`, which is the rclpy context of the base class.
        self._node_context = NodeContext(
            parameters,
            self._map_store,
            self._pipeline,
            self._error_log,
            self.get_logger(),
            node_name,
        )
        if self._map_store.path.exists():
            remedy = "set map_frame to that, or start with new_map:=true"
            self._node_context.check_map_frame(self._map_store.path, remedy)
        self._node_context.activate_map()
        self._create_components(parameters)
        if parameters[LifecycleSettings].managed:
            self.enable_lifecycle()

    def _create_components(self, parameters: Parameters) -> None:
        context = self._node_context
        map_store = self._map_store
        pipeline = self._pipeline
        poller = self._poller
        error_log = self._error_log
        wake_event = self._wake_event
        edit_queue = self._edit_queue
        executor = self._output_executor
        self._job_runner = runner = SlicedJobRunner()

        self._map_parameters = MapParameters(self, context, parameters, edit_queue, error_log)
        self._local_frame = LocalFrame(self, context)
        self._displayed_map = DisplayedMap(context)
        label_inputs = LabelInputs(self, context, pipeline, poller, edit_queue, error_log)
        rviz = RvizControls(self, context, label_inputs, self._local_frame, self._displayed_map)

        label_topics = LabelTopics(self, context, rviz, error_log)
        map_topics = MapTopics(self, context, self._local_frame, error_log, executor, runner)
        planning = PlanningTopics(self, context, self._local_frame, error_log, executor, runner)
        self._surface_feeds = planning.feed, map_topics.feed
        self._acknowledgement_task = label_topics.acknowledgement_task
        live_view_topics = LiveViewTopics(self, context, error_log)
        self._live_view_task = live_view_topics.task
        ImageClicks(context, label_inputs, live_view_topics.published_views)
        self._background_tasks = [  # by descending priority
            *planning.tasks,
            map_topics.cloud_task,
            map_topics.keyframe_task,
            label_topics.question_task,
        ]
        self._query_topics = QueryTopics(self, context, poller, error_log, wake_event)
        self._text_requests = TextRequests(
            self, context, self._local_frame, poller, wake_event, runner
        )
        self._diagnostics = Diagnostics(self, context, pipeline, map_store, edit_queue, error_log)
        self._trainer = Trainer(context, map_store, error_log, wake_event)

        export_path = parameters.overrides.get("export_path")
        services = Services(self, context, map_store, edit_queue, error_log, export_path, runner)
        services.advertise_services(label_inputs.undo_label, wake_event)
        self._console_topics: ConsoleTopics | None = None
        if context.startup_settings.serve_console:
            self._console_topics = ConsoleTopics(self, context, pipeline, map_store, wake_event)
        # These come last, since a bag player starts as soon as its images have a subscriber.
        self._sensor_topics = SensorTopics(
            self, context, pipeline, map_store, poller, error_log, wake_event
        )

    def run_main_loop(self, is_running: IsRunning) -> None:
        device = self._node_context.mapper.device
        self.get_logger().info(f"Ready on {device}. {self._map_store.startup_message}")
        with run_in_thread(self._sensor_topics.receive_messages, "receive"):
            while is_running():
                with self._error_log.log_exceptions("mapping"):
                    if self.is_active:
                        self._run_iteration()
                    else:
                        self._run_inactive_iteration()
        # Store and acknowledge the labels that arrived before the shutdown.
        self._poller.poll()
        self._edit_queue.run_jobs(SHUTDOWN_EDIT_BUDGET_S)
        self._acknowledgement_task.run_if_due()

    def destroy_node(self) -> None:
        self._output_executor.shutdown(wait=False, cancel_futures=True)
        try:
            self._map_store.close()
            if self._map_store.path.exists():
                self.get_logger().info(f"The map is saved as {self._map_store.path}")
        finally:
            self._output_executor.shutdown()
            super().destroy_node()

    def _run_iteration(self) -> None:
        """Run each stage once. New edits and frames wait for one stage at most."""
        self._serve_inputs()
        for run_stage in (
            self._live_view_task.run_if_due,
            self._serve_console,
            self._serve_queries,
            self._publish_background_output,
            self._run_housekeeping,
        ):
            run_stage()
            if self._wake_event.is_set():
                self._serve_inputs()
        idle_time_s = self._compute_idle_time_s()
        if not self._trainer.train_map(idle_time_s):
            self._wake_event.wait(idle_time_s)

    def _serve_inputs(self) -> None:
        """Apply the edits and frames that have arrived. An operator waits for the edits."""
        self._wake_event.clear()
        self._edit_queue.run_jobs(STAGE_BUDGET_S)
        self._map_parameters.sync_with_map()
        self._serve_console(urgent_only=True)
        with self._error_log.log_exceptions("adding a frame"):
            if self._sensor_topics.integrate_frames(STAGE_BUDGET_S, self._has_console_request):
                self._wake_event.set()
        self._local_frame.update_offset()
        self._displayed_map.update_snapshots()
        self._acknowledgement_task.run_if_due()

    def _has_console_request(self) -> bool:
        return self._console_topics is not None and self._console_topics.has_new_requests

    def _serve_console(self, urgent_only: bool = False) -> None:
        if self._console_topics:
            with self._error_log.log_exceptions("serving the console"):
                self._console_topics.serve_requests(urgent_only)

    def _serve_queries(self) -> None:
        self._query_topics.serve_requests(STAGE_BUDGET_S)
        self._text_requests.serve_requests()

    def _publish_background_output(self) -> None:
        for feed in self._surface_feeds:
            feed.poll_jobs()
        self._job_runner.run_jobs(SLICED_JOB_BUDGET_S)
        for feed in self._surface_feeds:
            feed.poll_jobs()
        for task in self._background_tasks:
            task.run_if_due()

    def _run_housekeeping(self) -> None:
        self._map_store.autosave_if_due()
        self._diagnostics.publish_if_due()
        self._heap_trimmer.trim_if_due(self._node_context.map_generation)
        with self._error_log.log_exceptions("opening a channel"):
            self._query_topics.sync_channels_if_due()

    def _run_inactive_iteration(self) -> None:
        """Edits and services still run, so that none is lost and the map can be saved."""
        self._wake_event.clear()
        self._edit_queue.run_jobs(STAGE_BUDGET_S)
        self._acknowledgement_task.run_if_due()
        self._map_store.autosave_if_due()
        self._job_runner.run_jobs(SLICED_JOB_BUDGET_S)
        self._wake_event.wait(0.0 if self._job_runner.has_pending_work else STAGE_BUDGET_S)

    def _compute_idle_time_s(self) -> float:
        if self._job_runner.has_pending_work:
            return 0.0
        has_pending_work = (
            len(self._edit_queue) > 0
            or self._query_topics.has_pending_requests
            or (self._console_topics is not None and self._console_topics.has_pending_requests)
        )
        budget_s = BUSY_TRAINING_BUDGET_S if has_pending_work else STAGE_BUDGET_S
        time_to_next_view_s = self._live_view_task.compute_due_time() - time.monotonic()
        return max(0.0, min(budget_s, time_to_next_view_s))


def main() -> None:
    # Otherwise Fast DDS sends on the caller's thread, and a slow link stalls the mapper.
    os.environ.setdefault("RMW_FASTRTPS_PUBLICATION_MODE", "ASYNCHRONOUS")
    sys.setswitchinterval(GIL_SWITCH_INTERVAL_S)
    run_node(MappingNode, MappingNode.run_main_loop, ServiceExecutor)
