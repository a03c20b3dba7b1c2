"""Cameras, poses and the transform tree."""
