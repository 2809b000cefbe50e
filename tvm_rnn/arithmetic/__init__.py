"""Compile-time arithmetic: the multipliers and tables that make integer operators exact."""
