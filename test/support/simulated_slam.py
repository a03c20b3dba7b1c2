"""A drifting robot, and the messages that each SLAM system sends for it.

`create` builds a message from a type name and its fields, for rclpy or for rosbags.
"""

from dataclasses import dataclass

import numpy as np
from simulated_robot import T_BODY_OPTICAL, create_pose, seconds_to_ns

from sem_nerf_ros.core.geometry import poses
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.datasets.room import Room

CAMERA = Camera(80, 60, 60.0, 60.0, 39.5, 29.5)
FRAME_COUNT = 24
CLOSURE_INDEX = 18  # the first frame whose map -> odom is corrected
NODE_INTERVAL = 2  # frames
FRAME_PERIOD_S = 0.2
FINAL_ERROR = create_pose(x=0.3, yaw=np.radians(5))


@dataclass
class DriftingRobot:
    """The base is planar. Its odometry drifts until CLOSURE_INDEX."""

    room: Room

    def __post_init__(self):
        first_pose = self.room.create_trajectory(FRAME_COUNT)[0]
        x, y, z = first_pose[:3, 3]
        pitch = poses.from_quaternion((0.1, 0, z), (0, np.sin(0.2), 0, np.cos(0.2)))
        self.T_base_camera = pitch @ T_BODY_OPTICAL
        yaw = np.arctan2(first_pose[1, 2], first_pose[0, 2])
        self.base_poses = np.array(
            [
                create_pose(x, y + 0.01 * index, yaw=yaw + 0.15 * index)
                for index in range(FRAME_COUNT)
            ]
        )
        self.camera_poses = self.base_poses @ self.T_base_camera
        self.images = [self.room.render(CAMERA, pose) for pose in self.camera_poses]
        self.stamps_ns = [seconds_to_ns(index * FRAME_PERIOD_S) for index in range(FRAME_COUNT)]

    def get_odometry(self, index):
        fraction = min(1, index / CLOSURE_INDEX)
        return poses.interpolate_pose(np.eye(4), FINAL_ERROR, fraction) @ self.base_poses[index]

    def get_correction(self, index):
        """Return map -> odom."""
        return np.eye(4) if index < CLOSURE_INDEX else poses.invert_pose(FINAL_ERROR)

    def get_graph(self, index):
        """Return the pose of each node by its frame index, as estimated at frame `index`."""
        return {
            node: self.get_odometry(node) if index < CLOSURE_INDEX else self.base_poses[node]
            for node in range(0, index + 1, NODE_INTERVAL)
        }

    def compute_max_error(self, stamped_poses):
        """Return the greatest position error in metres of (stamp in seconds, camera pose) pairs."""
        indices = {round(stamp_ns / 1e6): index for index, stamp_ns in enumerate(self.stamps_ns)}
        return max(
            poses.compute_pose_distance(pose, self.camera_poses[indices[round(stamp * 1e3)]])[0]
            for stamp, pose in stamped_poses
        )


class SlamMessages:
    def __init__(self, robot, create):
        self._robot = robot
        self._create = create

    def create_rtabmap_update(self, index):
        """Return (topic, message) pairs. All poses share the update's stamp."""
        if index % NODE_INTERVAL:
            return []
        nodes = self._robot.get_graph(index)
        header = self.create_header(index)
        landmark_pose = self.create_pose(create_pose(x=9))
        graph = self._create(
            "rtabmap_msgs/msg/MapGraph",
            header=header,
            poses_id=[-7, *(node + 1 for node in nodes)],
            poses=[landmark_pose, *map(self.create_pose, nodes.values())],
        )
        info = self._create("rtabmap_msgs/msg/Info", header=header, ref_id=index + 1)
        return [("/rtabmap/mapGraph", graph), ("/rtabmap/info", info)]

    def create_slam_toolbox_update(self, index):
        """The event has the stamp of a later scan, and the graph is sent only after a closure."""
        if index % NODE_INTERVAL:
            return []
        create = self._create
        nodes = self._robot.get_graph(index)
        pose = self.create_pose(nodes[index])
        scan_pose = create(
            "geometry_msgs/msg/PoseWithCovarianceStamped",
            header=self.create_header(index),
            pose=create("geometry_msgs/msg/PoseWithCovariance", pose=pose),
        )
        event = create(
            "slam_toolbox/msg/NewNodeEvent",
            new_node_id=index // NODE_INTERVAL,
            stamp=self.create_header(index + 1).stamp,
            pose=pose,
        )
        update = [("pose", scan_pose), ("slam_toolbox/new_node_event", event)]
        if index == CLOSURE_INDEX:
            graph_nodes = [
                create("slam_toolbox/msg/GraphNode", node_id=node_id, pose=self.create_pose(matrix))
                for node_id, matrix in enumerate(nodes.values())
            ]
            header = self.create_header(index)
            graph = create("slam_toolbox/msg/PoseGraph", header=header, nodes=graph_nodes)
            update.append(("slam_toolbox/pose_graph", graph))
        return update

    def create_trajectory(self, index, frame_id):
        return [
            self._create(
                "geometry_msgs/msg/PoseStamped",
                header=self.create_header(node, frame_id),
                pose=self.create_pose(pose),
            )
            for node, pose in self._robot.get_graph(index).items()
        ]

    def create_header(self, index, frame_id="map"):
        seconds, nanoseconds = divmod(self._robot.stamps_ns[index], 10**9)
        stamp = self._create("builtin_interfaces/msg/Time", sec=seconds, nanosec=nanoseconds)
        return self._create("std_msgs/msg/Header", stamp=stamp, frame_id=frame_id)

    def create_pose(self, matrix):
        position, xyzw = (values.tolist() for values in poses.to_quaternion(matrix))
        return self._create(
            "geometry_msgs/msg/Pose",
            position=self._create("geometry_msgs/msg/Point", **dict(zip("xyz", position))),
            orientation=self._create("geometry_msgs/msg/Quaternion", **dict(zip("xyzw", xyzw))),
        )
