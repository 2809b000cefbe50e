"""The Project API server (protocol 1) that every template shares.

Each generated project gets a copy, and any TVM client may start it with its own Python. So it
uses the standard library only, and runs on Python 3.8.
"""
