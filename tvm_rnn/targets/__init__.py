"""What differs between chips: cores, boards and kernel variants."""
