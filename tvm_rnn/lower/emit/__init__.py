"""Emit: print a scheduled program as C."""
