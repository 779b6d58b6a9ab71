"""What k-NN learns from the training rows before it searches: scalings, feature weights and distances."""
