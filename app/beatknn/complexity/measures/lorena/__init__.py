"""The 22 measures of the survey by Lorena, Garcia, Lehmann, Souto and Ho (2019)."""
