"""The class-free surface graph: patches, boundaries, regions and edge costs."""
