"""Transition and reward models for tabular MDPs."""
