"""Package: write and read Model Library Format archives."""
