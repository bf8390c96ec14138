"""Estimators and posteriors that policies use to predict rewards."""
