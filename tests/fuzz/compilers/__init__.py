"""Random models, built by each compiler for each core, against the host's build."""
