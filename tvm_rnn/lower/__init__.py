"""From a graph to C: first a schedule, then its code."""
