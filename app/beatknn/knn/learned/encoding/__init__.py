"""The training table as the learner sees it: shuffled rows, on which every curve is a table lookup."""
