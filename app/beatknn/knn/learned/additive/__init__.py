"""The additive model, and the penalised regressions that fit it."""
