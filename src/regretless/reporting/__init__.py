"""Output formats for results: tables and JSON (`tables`), plots (`figures`) and HTML (`report`)."""
