"""From a model of a window to one of a single time step."""
