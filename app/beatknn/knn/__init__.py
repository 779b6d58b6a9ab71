"""k-NN and its tuning: arrays in, arrays out."""
