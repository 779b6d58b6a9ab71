"""Sealed test sets: one split whose test targets only the dataset's owner may see.

No route has to know of them. At upload the test targets go into a blob of their own (`targets`), and what
`stored.load_data` gives is the training rows alone, with folds for cross-validation. So runs, complexity, reduced sets
and `predict` cannot tell of a test target. `stored.load_predictions` refuses a sealed dataset, so nothing else can
score an entry. Only `scoring` does, and it publishes a few rounded figures (`results`), through the Ladder (`ladder`)
until the dataset closes (`seals`).
"""
