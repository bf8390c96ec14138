"""Off-policy evaluation and sequential testing of logged decisions."""
