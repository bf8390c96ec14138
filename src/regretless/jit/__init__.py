"""Numba extensions and compiler options. No other package imports Numba's or llvmlite's internals.

A *kernel* is a function that Numba compiles to machine code. To read one, see `decorators` for how it is
compiled, `native_struct` for its state argument, and `simd` and `loop_hints` for explicit vectorisation.
"""
