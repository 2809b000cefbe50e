"""Which inputs and outputs are state, and who keeps it between runs."""
