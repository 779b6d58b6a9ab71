"""The formats in which datasets and results are stored. What a release wrote must open in every later one."""
