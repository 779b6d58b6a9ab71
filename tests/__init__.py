"""A package, so that a library which ships its own `tests` cannot stand in for it."""
