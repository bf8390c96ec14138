"""Random numbers, special functions and linear algebra for compiled kernels."""
