"""Graph to graph: roll, recognise, find state, stream and quantise."""
