"""A small language for vector instructions, private to the kernels of the search and the votes."""
