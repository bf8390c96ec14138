"""Scheduling of simulation runs on threads and clusters, and checkpoints."""
