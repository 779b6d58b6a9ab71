"""k-NN in a learned space: protocol 2's gold standard."""
