"""Loading of logs and tables for evaluation."""
