"""A node that a lifecycle manager, such as Nav2's, can activate and deactivate."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from lifecycle_msgs.srv import ChangeState
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.lifecycle import LifecycleNodeMixin, LifecycleState, TransitionCallbackReturn
from rclpy.node import Node

from sem_nerf_ros.core.config import Settings, define_setting

# As in Nav2's own nodes.
BOND_TOPIC = "bond"
BOND_HEARTBEAT_PERIOD_S = 0.1
BOND_HEARTBEAT_TIMEOUT_S = 4.0


@dataclass(frozen=True)
class LifecycleSettings(Settings):
    managed: bool = define_setting(
        False, "Be a lifecycle node, which maps and publishes only while a manager keeps it active"
    )


class ManagedNode(LifecycleNodeMixin, Node):
    """An ordinary, active node until `enable_lifecycle` is called."""

    def __init__(self, name: str) -> None:
        Node.__init__(self, name)
        self.is_active = True
        self._bond: Any = None

    def enable_lifecycle(self) -> None:
        """Call it last: a manager waits for the services, but times out on their responses."""
        self.is_active = False
        LifecycleNodeMixin.__init__(self)
        change_state = self._service_change_state.callback

        def change_state_if_valid(
            request: ChangeState.Request, response: ChangeState.Response
        ) -> ChangeState.Response:
            try:
                return change_state(request, response)
            except rclpy_implementation.RCLError:  # an invalid transition would end the executor
                return ChangeState.Response(success=False)

        self._service_change_state.callback = change_state_if_valid

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.is_active = True
        self._start_bond()
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.is_active = False
        if self._bond is not None:  # its publisher must outlive the message that breaks it
            self._bond.break_bond()
        return TransitionCallbackReturn.SUCCESS

    def on_shutdown(self, state: LifecycleState) -> TransitionCallbackReturn:
        return self.on_deactivate(state)

    def destroy_node(self) -> None:
        self._destroy_bond()
        super().destroy_node()

    def _start_bond(self) -> None:
        try:
            from bondpy.bondpy import Bond
        except ModuleNotFoundError:
            self.get_logger().warning(
                "bondpy is not installed, so the lifecycle manager needs bond_timeout: 0.0."
            )
            return
        self._destroy_bond()
        self._bond = Bond(self, BOND_TOPIC, self.get_name())
        self._bond.heartbeat_period = BOND_HEARTBEAT_PERIOD_S
        self._bond.heartbeat_timeout = BOND_HEARTBEAT_TIMEOUT_S
        self._bond.start()

    def _destroy_bond(self) -> None:
        bond = self._bond
        self._bond = None
        if bond is not None:
            bond.shutdown()
            # bondpy destroys only the handles, which the executor would still wait on.
            self.destroy_subscription(bond.sub)
            self.destroy_publisher(bond.pub)
