"""From a float model to an integer one."""
