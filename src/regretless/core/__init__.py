"""Code that every layer shares: settings, validation, errors, labels, reward rules, files and tables."""
