"""Methods ranked on one dataset, and across datasets."""
