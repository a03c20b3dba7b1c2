"""The console node: a web server that uses only the mapper's topics and services."""

from __future__ import annotations

import json
import secrets
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.exceptions import NameValidationException
from rclpy.node import Node
from std_msgs.msg import String, UInt8MultiArray
from std_srvs.srv import Trigger

from sem_nerf_ros.console.protocol import parse_header
from sem_nerf_ros.console.server import SERVICES, ConsoleServer
from sem_nerf_ros.console.settings import ConsoleSettings
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.ros.common.lifecycle import IsRunning, run_in_thread, run_node, wait_for_shutdown
from sem_nerf_ros.ros.common.parameters import Parameters

QUEUE_DEPTH = 64
DIAGNOSTICS_TIMEOUT_S = 5.0
TICKET_BYTES = 8


class ConsoleNode(Node):
    """The web server's `MapperClient`.

    The server's thread calls its methods, and the executor's thread completes their futures.
    """

    def __init__(self) -> None:
        super().__init__("semantic_console")
        settings = Parameters(self, ConsoleSettings)[ConsoleSettings]
        request_topic = f"{settings.mapper}/console/request"
        try:
            self._request_publisher = self.create_publisher(String, request_topic, QUEUE_DEPTH)
        except NameValidationException:
            raise InputError(f"mapper is {settings.mapper!r}, which is not a node's name") from None
        self._mapper_name = self.resolve_topic_name(settings.mapper)
        self._pending_replies: dict[str, Future[bytes]] = {}  # by ticket
        self._statuses: list[dict[str, Any]] = []
        self._statuses_time = 0.0
        reply_topic = f"{self._mapper_name}/console/reply"
        self.create_subscription(UInt8MultiArray, reply_topic, self._on_reply, QUEUE_DEPTH)
        self.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, QUEUE_DEPTH)
        self._service_clients = {
            name: self.create_client(Trigger, f"{self._mapper_name}/{name}") for name in SERVICES
        }
        self._console = ConsoleServer(settings, self)

    def serve_console(self, is_running: IsRunning) -> None:
        with run_in_thread(self._console.run, "web", interrupt=self._console.stop) as is_serving:
            # The logger would publish the address's token on /rosout, and write it to a log file.
            print("Console at", " or ".join(self._console.addresses), flush=True)
            wait_for_shutdown(self, lambda: is_running() and is_serving())

    def send_request(self, request: dict[str, Any]) -> Future[bytes]:
        """Send a console request. The future's result is the encoded reply."""
        is_connected = self._request_publisher.get_subscription_count() > 0
        if not is_connected and self._is_console_disabled():
            raise ConnectionError(f"restart {self._mapper_name} with serve_console:=true")
        self._check_connection(is_connected)
        ticket = secrets.token_hex(TICKET_BYTES)
        future: Future[bytes] = Future()
        self._pending_replies[ticket] = future
        future.add_done_callback(lambda _: self._pending_replies.pop(ticket))
        self._request_publisher.publish(String(data=json.dumps({**request, "ticket": ticket})))
        return future

    def call_service(self, service: str) -> Future[tuple[bool, str]]:
        """Call a Trigger service of the mapper. The future's result is (success, message)."""
        self.check_service(service)
        client = self._service_clients[service]
        future: Future[tuple[bool, str]] = Future()

        def on_response(call: Any) -> None:
            response = call.result()
            _complete_future(future, (response.success, response.message))

        client.call_async(Trigger.Request()).add_done_callback(on_response)
        return future

    def check_service(self, service: str) -> None:
        """Raise ConnectionError unless the mapper offers `service`."""
        self._check_connection(self._service_clients[service].service_is_ready())

    def get_diagnostics(self) -> list[dict[str, Any]]:
        """Return the mapper's latest diagnostic statuses, or none if they are stale."""
        is_stale = time.monotonic() - self._statuses_time >= DIAGNOSTICS_TIMEOUT_S
        return [] if is_stale else self._statuses

    def _is_console_disabled(self) -> bool:
        return any(
            ("serve_console", "False") in status["values"] for status in self.get_diagnostics()
        )

    def _check_connection(self, is_connected: bool) -> None:
        if not is_connected:
            raise ConnectionError(f"waiting for {self._mapper_name}")

    def _on_reply(self, message: UInt8MultiArray) -> None:
        reply = message.data.tobytes()
        # The reply may be for another console, late or malformed.
        with suppress(KeyError, ValueError, TypeError):
            ticket = parse_header(reply)["ticket"]
            _complete_future(self._pending_replies[ticket], reply)

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        statuses = [status for status in message.status if status.hardware_id == self._mapper_name]
        if statuses:
            self._statuses = [_encode_status(status) for status in statuses]
            self._statuses_time = time.monotonic()


def _encode_status(status: DiagnosticStatus) -> dict[str, Any]:
    return {
        "level": ord(status.level),
        "message": status.message,
        "values": [(pair.key, pair.value) for pair in status.values],
    }


def _complete_future(future: Future[Any], result: Any) -> None:
    with suppress(InvalidStateError):  # the server cancelled it after a timeout
        future.set_result(result)


def main() -> None:
    run_node(ConsoleNode, ConsoleNode.serve_console)
