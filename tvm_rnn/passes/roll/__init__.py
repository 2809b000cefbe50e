"""Roll: bring a graph to its normal form and turn unrolled steps into loops."""
