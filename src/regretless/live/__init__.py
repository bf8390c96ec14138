"""Policies that run on live traffic: `Bandit`, `Ledger` and `Agent`."""
