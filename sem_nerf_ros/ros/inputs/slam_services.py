"""Polling the SLAM systems that give their optimised trajectory only by service."""

from __future__ import annotations

import posixpath
import time
from collections.abc import Callable
from typing import Any

from rclpy.client import Client
from rclpy.node import Node
from rclpy.task import Future

from sem_nerf_ros.core.geometry.trajectory import MAX_SAMPLES
from sem_nerf_ros.ros.common.qos_matching import import_message_type
from sem_nerf_ros.sensors.slam_systems import CartographerAdapter

POLL_PERIOD_S = 1.0
# A response grows with the trajectory, so the next request waits this multiple of its duration.
IDLE_FACTOR = 10
MAX_POLL_PERIOD_S = 30.0  # the measured duration includes any stall of the caller
RESPONSE_TIMEOUT_S = 30.0
CARTOGRAPHER_STATES_TYPE = "cartographer_ros_msgs/srv/GetTrajectoryStates"
CARTOGRAPHER_ACTIVE_STATE = 0


def compute_poll_period(response_duration_s: float) -> float:
    return min(max(POLL_PERIOD_S, IDLE_FACTOR * response_duration_s), MAX_POLL_PERIOD_S)


class TrajectoryPoller:
    """Has one request in flight at most. `poll_if_due` never blocks."""

    def __init__(
        self, node: Node, service: str, type_name: str, callback: Callable[[Any], None]
    ) -> None:
        self._callback = callback
        self._trajectory_client = node.create_client(import_message_type(type_name), service)
        self._states_client: Client | None = None
        if type_name == CartographerAdapter.SERVICE_TYPE:
            states_service = posixpath.join(posixpath.dirname(service), "get_trajectory_states")
            states_type = import_message_type(CARTOGRAPHER_STATES_TYPE)
            self._states_client = node.create_client(states_type, states_service)
        self._pending: tuple[Client, Future] | None = None
        self._trajectory_id: int | None = None
        self._request_time = 0.0
        self._due_time = 0.0

    def poll_if_due(self) -> None:
        now = time.monotonic()
        if self._pending is None:
            if now < self._due_time:
                return
            if self._states_client:
                self._send_request(self._states_client)
            else:
                self._send_request(self._trajectory_client, max_count=MAX_SAMPLES)
            return
        client, future = self._pending
        if future.done():
            self._pending = None
            self._due_time = now + compute_poll_period(now - self._request_time)
            if client is self._states_client:
                self._query_active_trajectory(future.result().trajectory_states)
            else:
                self._callback(future.result())
        elif now - self._request_time > RESPONSE_TIMEOUT_S:
            self._pending = None
            client.remove_pending_request(future)

    def _query_active_trajectory(self, states: Any) -> None:
        """A loaded state takes the first ids. A finished trajectory is still optimised."""
        for trajectory_id, state in zip(states.trajectory_id, states.trajectory_state):
            if state == CARTOGRAPHER_ACTIVE_STATE:
                self._trajectory_id = trajectory_id
        if self._trajectory_id in states.trajectory_id:
            self._send_request(self._trajectory_client, trajectory_id=self._trajectory_id)

    def _send_request(self, client: Client, **fields: Any) -> None:
        if client.service_is_ready():
            self._request_time = time.monotonic()
            request = client.srv_type.Request(**fields)  # type: ignore[attr-defined]
            self._pending = client, client.call_async(request)
