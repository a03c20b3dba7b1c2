"""The mapping node's threads, queues and shared state."""
