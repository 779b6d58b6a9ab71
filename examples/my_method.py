"""A stand-in for your method: `python my_method.py data.csv folds.csv predictions.csv`."""

import sys

import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier

data_file, folds_file, predictions_file = sys.argv[1:]
# Only an empty cell is missing: "NA" may be a class.
data = pd.read_csv(data_file, index_col="row_id", keep_default_na=False, na_values=[""])
X, y = pd.get_dummies(data.iloc[:, :-1]), data.iloc[:, -1]

predictions = []
for _, fold in pd.read_csv(folds_file).groupby(["repeat", "fold"]):
    tested = fold["row_id"]
    model = ExtraTreesClassifier(random_state=0).fit(X.drop(tested), y.drop(tested))
    predictions.append(fold.assign(prediction=model.predict(X.loc[tested])))
pd.concat(predictions).to_csv(predictions_file, index=False)
