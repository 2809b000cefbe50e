"""Fit the prices in `kernels/` to real compilers and the emulator. `make prices` runs it."""
