"""Starting and spinning a node, and stopping it cleanly on SIGINT or SIGTERM."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import rclpy
from rclpy.executors import Executor, SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.ros.common.transport import tune_fast_dds

NodeT = TypeVar("NodeT", bound=Node)
IsRunning = Callable[[], bool]

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
SHUTDOWN_POLL_PERIOD_S = 0.1
SPIN_TIMEOUT_S = 0.5
INPUT_ERROR_EXIT_CODE = 2


def wait_for_shutdown(_: Node, is_running: IsRunning) -> None:
    while is_running():
        time.sleep(SHUTDOWN_POLL_PERIOD_S)


def run_node(
    create_node: Callable[[], NodeT],
    main_loop: Callable[[NodeT, IsRunning], None] = wait_for_shutdown,
    executor_type: type[Executor] = SingleThreadedExecutor,
) -> None:
    """Spin a node in the background and run `main_loop`, then destroy the node and exit.

    A signal only requests the shutdown: under `ros2 launch` SIGINT arrives twice, and the second
    must not interrupt the final save.
    """
    received_signals: list[int] = []
    # There is no state to save yet, and kernel compilation cannot be interrupted in another way.
    _set_stop_handler(lambda _: os._exit(0))
    tune_fast_dds()
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        node = create_node()
        _set_stop_handler(received_signals.append)
        try:
            with spin_in_thread(node, executor_type()) as is_spinning:
                main_loop(node, lambda: is_spinning() and not received_signals)
        finally:
            node.destroy_node()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(INPUT_ERROR_EXIT_CODE)
    finally:
        rclpy.try_shutdown()
        for signal_number in STOP_SIGNALS:  # Python removes its own handlers while it exits
            signal.signal(signal_number, signal.SIG_IGN)
    sys.exit(0 if received_signals else 1)


@contextmanager
def open_temporary_node(
    name: str, namespace: str = "/", arguments: list[str] | None = None
) -> Iterator[Node]:
    """Yield a node with its own rclpy context, for a program that is not itself a node."""
    context = rclpy.Context()
    rclpy.init(
        args=arguments or [], context=context, signal_handler_options=SignalHandlerOptions.NO
    )
    try:
        node = Node(name, namespace=namespace, context=context, start_parameter_services=False)
        try:
            yield node
        finally:
            node.destroy_node()
    finally:
        context.try_shutdown()


@contextmanager
def spin_in_thread(node: Node, executor: Executor) -> Iterator[IsRunning]:
    """Spin `node` on another thread. Yields a function that tells whether the thread is alive."""

    def spin_once() -> None:
        executor.spin_once(timeout_sec=SPIN_TIMEOUT_S)

    def wake_executor() -> None:
        executor.create_task(lambda: None)

    executor.add_node(node)
    with run_in_thread(spin_once, "spin", interrupt=wake_executor) as is_alive:
        yield is_alive
    executor.shutdown()


@contextmanager
def run_in_thread(
    step: Callable[[], None], name: str, interrupt: Callable[[], object] = lambda: None
) -> Iterator[IsRunning]:
    """Call `step` in a loop on another thread. Yields a function that tells whether it is alive.

    On exit, `interrupt` is called to make a blocked `step` return.
    """
    stop_event = threading.Event()

    def run_loop() -> None:
        while not stop_event.is_set():
            step()

    thread = threading.Thread(target=run_loop, name=name, daemon=True)
    thread.start()
    try:
        yield thread.is_alive
    finally:
        stop_event.set()
        interrupt()
        thread.join()


def _set_stop_handler(handler: Callable[[int], None]) -> None:
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, lambda number, _: handler(number))
