"""Sequential testing: anytime-valid comparisons of arms."""
