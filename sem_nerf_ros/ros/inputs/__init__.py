"""What the mapping node subscribes to and serves."""
