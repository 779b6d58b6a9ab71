"""What the text of a cell means: a number, a measurement with a unit, a date or a label."""
