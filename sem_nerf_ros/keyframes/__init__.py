"""Selection and storage of keyframes, and queries about what they see."""
