<?xml version="1.0"?>
<package format="3">
  <name>sem_nerf_ros</name>
  <version>0.1.0</version>
  <description>Live semantic mapping that learns your own classes from a few clicks.</description>
  <maintainer email="maintainers@example.invalid">sem_nerf_ros maintainers</maintainer>
  <license>Apache-2.0</license>

  <!-- The Python libraries are in setup.py: rosdep's builds of torch, Numba and Open3D are too old or missing. -->
  <exec_depend>ament_index_python</exec_depend>
  <exec_depend>bondpy</exec_depend>
  <exec_depend>builtin_interfaces</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>lifecycle_msgs</exec_depend>
  <exec_depend>nav_msgs</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <exec_depend>rosgraph_msgs</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>tf2_msgs</exec_depend>
  <exec_depend>vision_msgs</exec_depend>
  <exec_depend>visualization_msgs</exec_depend>

  <exec_depend>libgomp1</exec_depend>
  <exec_depend>libusb-1.0</exec_depend>
  <exec_depend>opengl</exec_depend>
  <exec_depend>python3-venv</exec_depend>
  <exec_depend>python3-yaml</exec_depend>

  <test_depend>python3-pytest</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
