"""Schedule: fuse, choose kernel variants and plan memory."""
