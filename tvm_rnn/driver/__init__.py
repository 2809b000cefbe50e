"""The stages in order, with their options and the choice of kernels."""
