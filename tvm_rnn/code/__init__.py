"""Generated C: expressions, statements and their text."""
