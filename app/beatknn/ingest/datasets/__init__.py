"""From columns of text to a dataset: the target, the features, and how the rows are split."""
