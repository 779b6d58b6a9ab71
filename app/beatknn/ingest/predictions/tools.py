"""The lines that make caret, mlr3, tidymodels and Weka use a dataset's folds.

A refusal and the dataset's page both quote them from here. They need only the dataset's data.csv and folds.csv.
"""

from string import Template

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
