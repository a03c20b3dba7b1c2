"""Simulated hosts: network namespaces that are joined by an isolated bridge."""

import ctypes
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from sem_nerf_ros.ros.tools.process import Process


def run_ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True, capture_output=True)


@contextmanager
def open_network(*hosts):
    """Yield a Network of `hosts`, or skip the test if namespaces cannot be created."""
    with Network() as network:
        try:
            network.create_hosts(*hosts)
        except (FileNotFoundError, subprocess.CalledProcessError) as error:
            cause = getattr(error, "stderr", error)
            pytest.skip(f"network namespaces need root and iproute2: {cause}")
        yield network


class Network(ExitStack):
    def create_hosts(self, *hosts):
        self._prefix = f"sem_nerf_{secrets.token_hex(3)}_"
        self._addresses = {host: f"10.77.0.{number}" for number, host in enumerate(hosts, start=1)}
        self._switch = self._create_namespace("switch")
        run_ip(f"-n {self._switch} link add name hub up type bridge mcast_snooping 0")
        for host, address in self._addresses.items():
            namespace = self._create_namespace(host)
            peer = f"peer name eth0 netns {namespace}"
            run_ip(f"-n {self._switch} link add name {host} up master hub type veth {peer}")
            run_ip(f"-n {namespace} address add {address}/24 dev eth0")
            run_ip(f"-n {namespace} link set dev eth0 up")
            run_ip(f"-n {namespace} link set dev lo up")

    def get_namespace(self, host):
        return self._prefix + host

    def start_process(self, host, command):
        # With a shared /dev/shm, Fast DDS could bypass the network.
        private_shm = ["sh", "-c", 'mount -t tmpfs tmpfs /dev/shm && exec "$@"', "-"]
        wrapped_command = ["ip", "netns", "exec", self.get_namespace(host), *private_shm, *command]
        environment = {
            "ROS_STATIC_PEERS": ";".join(self._addresses.values()),
            "ROS_LOCALHOST_ONLY": "0",
        }
        return self.enter_context(Process(wrapped_command, env=environment))

    def set_link_state(self, host, state):
        run_ip(f"-n {self._switch} link set dev {host} {state}")

    def create_executor(self, host):
        """Return an executor whose thread opens its sockets on `host`."""

        def enter_namespace():
            with open(f"/run/netns/{self.get_namespace(host)}") as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
                    raise OSError(ctypes.get_errno(), "setns failed")

        return self.enter_context(ThreadPoolExecutor(1, initializer=enter_namespace))

    def _create_namespace(self, host):
        namespace = self.get_namespace(host)
        run_ip(f"netns add {namespace}")
        self.callback(run_ip, f"netns delete {namespace}")
        return namespace
