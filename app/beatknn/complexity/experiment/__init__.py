"""The synthetic data and the experiment of Sánchez et al. (2007)."""
