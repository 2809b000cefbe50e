"""Files and terminal output, which every stage may use."""
