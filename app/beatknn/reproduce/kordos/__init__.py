"""The experiments of Kordos, Blachnik and Strzempa, run again."""
