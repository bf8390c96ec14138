"""Limits that simulations and live policies share."""

MAX_ARMS = 1_000_000
MAX_HORIZON = 10**12
MAX_MAGNITUDE = 1e100  # The limit on settings and rewards, so that sums of their squares stay finite.
