"""Implementations of the field."""
