"""k-NN in a learned space: protocol 2's gold standard. docs/protocol.md gives the method.

    cross_validation  the shards: one `fitting.learn` for each training fold, then its predictions
    fitting           one training set, in these steps:
      1. target, vectors, coding   the table as a `sample`, in which every curve is a table lookup (`curves`)
      2. additive, penalised       the additive model, and each training row's score as if it had been held out
      3. layout, space             the coordinates on offer, and their weights, bends and linear map
      4. recipes, training         each `member`, learned on its `objective`, the leave-one-out loss
      5. blending                  each member's share of the average
    model             predicts and explains (`explanation`); `summary` describes it and `storage` stores it

A prediction goes from coordinates to weights (`weightings`, `kriging`), to a vote and to probabilities (`votes`). Each
of these steps returns its result with a function `backward`, which takes a gradient by the result back to its inputs.

Every constant here but those of `costs.py` shapes stored results. Once released, a change needs a new protocol.
"""
