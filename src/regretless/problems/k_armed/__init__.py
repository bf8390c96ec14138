"""Bandit problems without contexts."""
