"""Programs and clients that drive the nodes."""
