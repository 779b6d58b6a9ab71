"""The 22 measures of the neighbourhoods by Lorena, Garcia, Lehmann, Souto and Ho (2019)."""
