"""Transactions, group commit and the in-memory replicas of bandits."""
