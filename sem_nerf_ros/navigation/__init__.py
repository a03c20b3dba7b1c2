"""What a planner needs, computed from a `Scene`: grids, objects, rooms and goals."""
