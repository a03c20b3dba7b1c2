"""rclpy utilities that every node uses."""
