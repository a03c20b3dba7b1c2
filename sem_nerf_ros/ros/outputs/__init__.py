"""What the mapping node publishes."""
