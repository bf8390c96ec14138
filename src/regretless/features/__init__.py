"""Conversion of users' contexts and arm features to numeric rows."""
