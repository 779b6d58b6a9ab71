"""k-NN in a learned space: protocol 2's gold standard. docs/protocol.md gives the method.

    cross_validation  the shards: one `fitting.learn` for each training fold, then its predictions
    fitting           one training set, in these steps:
      1. encoding/    the table as a `Sample`, on which every curve is a table lookup
      2. additive/    the additive model, and each training row's score as if it had been held out
      3. members/     each member's space and vote, learned on its leave-one-out loss, and its share of the average
    model             predicts and explains (`explanation`); `summary` describes it and `storage` stores it

In voting/, a prediction goes from coordinates to weights, to a vote and to probabilities. Each of these steps
returns its result with a function `backward`, which takes a gradient by the result back to its inputs.

Every constant here but those of `costs.py` shapes stored results. Once released, a change needs a new protocol.
"""
