"""The tools that write prediction files: the names that each gives its columns, and how to make it use our folds."""

import re
from collections.abc import Callable, Sequence
from string import Template

import numpy as np

from beatknn.errors import InputError
from beatknn.ingest.cells import NumberReader, looks_numeric, read_in_unit
from beatknn.ingest.raw import RawTable, name_key, quoted
from beatknn.problem import Bools, Floats
from beatknn.table import Table
from beatknn.words import counted, listed

# Names are matched whatever their case and punctuation, so `pred` is also tidymodels' `.pred`.
ROW_NAMES = ("row_id", "row_ids", "rowIndex", ".row")
INDEX_NAMES = ("Unnamed: 0", "index", "__index_level_0__")
TRUTH_NAMES = ("correct", "truth", "obs", "actual", "y_true")
_PREDICTION_NAMES = (
    *("prediction", "predictions", "predicted", "predict", "pred", "preds", "response", "y_pred", "y_hat", "oof_pred"),
    *("pred_class", "pred_label", "predicted_class", "predicted_label", "predicted_value", "prediction_label"),
)
_MARKS_OF_TOOLS = {
    "Weka": ({"inst#", "actual", "predicted"},),
    "mlr3": ({"row_ids"}, {"truth", "response"}),
    "caret": ({"rowIndex"},),
    "tidymodels": ({".row"},),
    "PyCaret": ({"predictionlabel"}, {"Label", "Score"}),
}


def prediction_names(target: str) -> tuple[str, ...]:
    """RapidMiner, KNIME and people put the target's name in that of the predictions."""
    spelled = (
        f"prediction({target})",
        f"predicted_{target}",
        f"pred_{target}",
        f"{target}_pred",
        f"{target}_predicted",
    )
    return *_PREDICTION_NAMES, *spelled


def header_test(table: Table) -> Callable[[Sequence[str]], bool]:
    """Recognises the header of a file of predictions for this table."""
    values = {name_key(label) for label in table.classes or ()}
    known = set(map(name_key, (*ROW_NAMES, "inst#", table.target, *prediction_names(table.target)))) - values - {""}

    def is_header(row: Sequence[str]) -> bool:
        keys = set(map(name_key, row))
        with_id = "id" in keys and any(key.startswith(("conf", "prob", "pred")) for key in keys)
        # pandas and AutoGluon name the columns of probabilities by their classes alone.
        by_class = bool(values) and values <= keys and (not row[0] or not any(map(looks_numeric, row)))
        return with_id or by_class or tuple(row) == table.classes or not known.isdisjoint(keys)

    return is_header


class PredictionColumns:
    """A prediction file's columns, and what has been noticed in them so far.

    `faults` refuse the file, and are reported all at once. `warnings` cast doubt on its score. `notes` say what was
    guessed or left unused. A column is `used` once it has a purpose, and can then have no other.
    """

    def __init__(self, raw: RawTable, table: Table, *, use_targets: bool) -> None:
        self.raw, self.names, self.use_targets = raw, raw.names or [], use_targets
        self._keys = [name_key(name) for name in self.names]
        self.reader = NumberReader(raw, markers=None)
        self.faults: list[str] = []
        self.warnings: list[str] = []
        self.notes: list[str] = []
        marks = ((tool, mark) for tool, marks in _MARKS_OF_TOOLS.items() for mark in marks)
        self.tool = next((tool for tool, mark in marks if mark <= {*self.names, *self._keys}), None)
        self.used = self._copied_from(table)

    def _copied_from(self, table: Table) -> set[int]:
        """PyCaret and many scripts add their predictions to the dataset's own columns, whatever those are called."""
        features = {feature.name for feature in table.features}
        if self.tool not in (None, "PyCaret") or 2 * len(features.intersection(self.names)) <= len(features):
            return set()
        own = features.union(table.columns) - {table.target, "row_id", "prediction", "repeat", ""}
        return {at for at, name in enumerate(self.names) if name in own}

    def find_all(self, *names: str) -> list[int]:
        """The unused columns that have one of these names, in the names' order."""
        keys = dict.fromkeys(map(name_key, names))
        return [at for key in keys for at, own in enumerate(self._keys) if own == key and at not in self.used]

    def find(self, *names: str) -> int | None:
        return next(iter(self.find_all(*names)), None)

    def take(self, *names: str) -> int | None:
        """As `find`, and the column is then used."""
        at = self.find(*names)
        if at is not None:
            if (copies := len(self.find_all(self.names[at]))) > 1:
                raise InputError(f"The file has {copies} columns named {self.names[at]}. Keep one.")
            self.used.add(at)
        return at

    def is_named(self, at: int, name: str) -> bool:
        return self._keys[at] == name_key(name)

    def unused_names(self, pattern: str = "") -> list[str]:
        return [name for at, name in enumerate(self.names) if at not in self.used and re.search(pattern, name)]

    def lacking(self, names: Sequence[str], why: str = "") -> InputError:
        found = self.names or [self.raw.text(at)[0].as_py() for at in range(min(21, len(self.raw.columns)))]
        return InputError(
            f"The file has no column named {' or '.join(names)}{why}. "
            f"Its {'columns are' if self.names else 'first row is'} {listed(map(quoted, found), 20)}. "
            "Its first line should be `row_id,prediction`, with row_id counted from 0. "
            "One `confidence.<class>` for each class can follow `prediction`, or take its place."
        )

    def numbers(self, at: int, unit: str | None = None) -> Floats:
        """NaN for anything that is not a number. With `unit`, the cells are read as the dataset's target was."""
        cells = self.raw.columns[at]
        numbers = self.reader.read(cells) if unit is None else read_in_unit(self.reader, cells, unit)
        if numbers.doubt is not None:
            self.reader.checked(numbers, cells, self.names[at], "Mend the cell.")
        return numbers.values

    def decimals(self, values: Floats) -> int:
        """The decimals that the values were printed with, or 15. Weka prints three or more, less any final zeros."""
        given = values[np.isfinite(values)]
        tried = range(3 * (self.tool == "Weka"), 15)
        return next((digits for digits in tried if np.allclose(given.round(digits), given, 1e-14, 0)), 15)

    def note_rounding(self, effect: str) -> None:
        option = {"Weka": "Add -decimals 12 to Weka's -classifications", "PyCaret": "Give predict_model round=12"}
        self.notes.append(f"{effect} {option.get(self.tool or '', 'Write more decimals')} for the exact score.")

    def examples(self, wrong: Bools, example: Callable[[int], str]) -> str:
        return listed(f"{example(row)} on {self.raw.place(row)}" for row in np.flatnonzero(wrong)[:6])

    def report(self, wrong: Bools, fault: str, example: Callable[[int], str], cure: str) -> None:
        if wrong.any():
            rows = counted(int(wrong.sum()), "row")
            self.faults.append(f"{rows} with {fault}: {self.examples(wrong, example)}. {cure}")

    def shown(self, at: int) -> Callable[[int], str]:
        return lambda row: quoted(str(self.raw.columns[at][row].as_py()))


# The lines that make caret, mlr3, tidymodels and Weka use a dataset's folds. A refusal and the dataset's page both
# quote them from here. They need only the dataset's data.csv and folds.csv.


_R_FOLDS = """\
set.seed(1)
target <- tail(names(read.csv("data.csv", nrows = 1)), 1)
data <- read.csv("data.csv", na.strings = "", stringsAsFactors = TRUE, colClasses = setNames("${r_type}", target))
folds <- read.csv("folds.csv")
test <- split(match(folds$row_id, data$row_id), sprintf("Rep%03d.Fold%03d", folds$repeat. + 1, folds$fold + 1))
train <- Map(function(rows, i) setdiff(seq_len(nrow(data)), ${held_out}), test, seq_along(test))
data <- data[-1]
"""

_LINES = {
    "caret": """\
library(caret)
${r_folds}${rename_classes}\
control <- trainControl("cv", index = train, indexOut = test, savePredictions = "final"${class_probs})
fit <- caret::train(data[-ncol(data)], data[[target]], "rpart", tuneGrid = data.frame(cp = 0.01), trControl = control)
out <- fit$pred
${restore_classes}write.csv(out, "predictions.csv")""",
    "mlr3": """\
library(mlr3)
${r_folds}task <- as_task_${mlr3_task}(data, target = target)
resampling <- rsmp("custom")$instantiate(task, train, test)
result <- resample(task, lrn("${mlr3_task}.rpart"${predict_type}), resampling)
write.csv(as.data.table(result$prediction()), "predictions.csv")""",
    "tidymodels": """\
library(rsample); library(parsnip); library(tune)
${r_folds}splits <- Map(function(a, b) make_splits(list(analysis = a, assessment = b), data), train, test)
result <- fit_resamples(decision_tree("${task}"), reformulate(".", target), manual_rset(splits, names(test)),
                        control = control_resamples(save_pred = TRUE))
write.csv(collect_predictions(result), "predictions.csv")""",
    "Weka": """\
export CLASSPATH=weka.jar JDK_JAVA_OPTIONS=--add-opens=java.base/java.lang=ALL-UNNAMED
sed "s/'//g; s/\\"\\"//g" data.csv > plain.csv  # Weka cannot read quotes inside a cell
java weka.core.converters.CSVLoader plain.csv -M "" -B 2000000${weka_nominal} > data.arff
for split in $(tail -n +2 folds.csv | cut -d, -f2,3 | sort -u -t, -k1,1n -k2,2n); do
  awk -F, -v s="$split" 'BEGIN { split(s, own) } NR == FNR { if ($2 == own[1]) fold[$1] = $3; next }
    /^@/ { print > "train.arff"; print > "test.arff" }
    /^[0-9]/ { f = ($1 in fold) ? fold[$1] : -1
      if (f == own[2]) print > "test.arff"; else if (f ${trains} own[2]) print > "train.arff" }
  ' folds.csv data.arff
  java weka.classifiers.meta.FilteredClassifier -t train.arff -T test.arff \\
    -classifications "weka.classifiers.evaluation.output.prediction.CSV -p 1 -decimals 12${distribution}" \\
    -F "weka.filters.unsupervised.attribute.Remove -R 1" -W weka.classifiers.trees.REPTree
done > predictions.csv""",
}
TOOLS = tuple(_LINES)

_CLASSIFICATION = {
    "task": "classification",
    "r_type": "factor",
    # caret needs classes that are R names, and make.names would merge + and -.
    "rename_classes": 'labels <- levels(data[[target]]); levels(data[[target]]) <- paste0("c", seq_along(labels))\n',
    "restore_classes": "out$pred <- labels[out$pred]; out$obs <- labels[out$obs]\n"
    'names(out)[match(levels(data[[target]]), names(out))] <- paste0("prob.", labels)\n',
    "class_probs": ", classProbs = TRUE",
    "mlr3_task": "classif",
    "predict_type": ', predict_type = "prob"',
    "weka_nominal": " -N last",
    "distribution": " -distribution",
}
_REGRESSION = dict.fromkeys(_CLASSIFICATION, "") | {"task": "regression", "r_type": "numeric", "mlr3_task": "regr"}


def lines_for(tool: str, *, classification: bool, forward: bool) -> str:
    """A script that fits a tree on the dataset's folds and writes predictions.csv. `forward`: they follow time."""
    words = _CLASSIFICATION if classification else _REGRESSION
    words = words | {
        "held_out": "unlist(test[i:length(test)])" if forward else "rows",
        "trains": "<" if forward else "!=",
    }
    return Template(_LINES[tool]).safe_substitute(words, r_folds=Template(_R_FOLDS).safe_substitute(words))
