"""Files of out-of-fold predictions, in our own columns or those of OpenML, mlr3, caret, tidymodels and Weka."""
