"""The HTTP decision service. Every decision and reward is committed to a database before it is acknowledged."""
