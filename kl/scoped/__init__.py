"""Choosing the slice and the cut configuration for a scoped run."""
