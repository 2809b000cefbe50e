"""The dataflow graph that the stages share, and its conversion to and from Relax."""
