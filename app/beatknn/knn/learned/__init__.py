"""k-NN in a learned space: the gold standard of protocols 2 and 3. docs/protocol.md gives the method.

    recipes           what each protocol learns, and for how long
    cross_validation  the shards and their cost: one `training.learn` for each training fold, then its predictions
    training          one training set, in these steps:
      1. encode       the table as an `encoding.Sample`, on which every curve is a table lookup
      2. the trend    the `additive` model, with `derived` features and the effects of `pairs`
      3. `members`    each member's `space` and vote (`votes`, `kriging`), learned on its leave-one-out loss
      4. blend        each member's share of the average
    guards            the care that equal rows and wild targets need
    repeated          finds the training rows that are copies, so that they are learned from once
    periods           leaves out the features that only tell a few periods apart
    model             predicts, explains, and is stored as arrays
    kernels           the compiled loops

A prediction goes from coordinates to weights, to a vote and to probabilities. Each of these steps returns its result
with a function `backward`, which takes a gradient by the result back to its inputs.

Every constant here but the estimated costs shapes stored results. Once released, a change needs a new protocol.
"""
