"""A stand-in for your method: `python my_method.py data.csv folds.csv predictions.csv`."""

import os
import sys

import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier

data_file, folds_file, predictions_file = sys.argv[1:]
seed = int(os.environ.get("SEED", 0))
# Only an empty cell is missing: "NA" may be a class.
data = pd.read_csv(data_file, index_col="row_id", keep_default_na=False, na_values=[""])
X, y = pd.get_dummies(data.iloc[:, :-1]), data.iloc[:, -1]

folds = pd.read_csv(folds_file)
# With `time_column`, the first block of time is in no fold, and each fold may train on the past alone.
in_time_order = len(folds) < len(data) and folds["repeat"].max() == 0

predictions = []
for (_, number), fold in folds.groupby(["repeat", "fold"]):
    tested = fold["row_id"]
    unseen = folds["row_id"][folds["fold"] >= number] if in_time_order else tested
    model = ExtraTreesClassifier(random_state=seed).fit(X.drop(unseen), y.drop(unseen))
    # Confidences are optional, but AUC, log loss and the Brier score need them.
    confidences = zip(model.classes_, model.predict_proba(X.loc[tested]).T, strict=True)
    columns = {f"confidence.{label}": confidence for label, confidence in confidences}
    predictions.append(fold.assign(prediction=model.predict(X.loc[tested]), **columns))
# A class that a training fold lacks has a confidence of 0.
pd.concat(predictions).fillna(0).to_csv(predictions_file, index=False)
