"""Per-arm estimators and posteriors for bandits without contexts."""
