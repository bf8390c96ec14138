"""One module per command: `NAME.py` defines a Typer function `command`, and `regretless NAME` runs it.

`--help` imports them all, so each imports NumPy, Polars, Numba and Matplotlib lazily.
"""
