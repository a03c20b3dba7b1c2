"""Tracking, pose correction and change detection."""
