#!/bin/sh
# Fails unless a method holds up against tuned k-NN. Needs curl 7.76 or later.
#
#     gate.sh DATASET METHOD COMMAND...
#
# COMMAND is run as `COMMAND... data.csv folds.csv predictions.csv`, and must write the last of these.
# BEATKNN_URL is the service, BEATKNN_TOKEN your token, and REQUIRE `better` (the default) or `not_worse`.
set -eu
[ $# -ge 3 ] || { echo "Usage: gate.sh DATASET METHOD COMMAND..." >&2; exit 2; }
dataset_file=$1
method=$2
shift 2
site=${BEATKNN_URL:-http://127.0.0.1:8000}
site=${site%/}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# In a file, so that the token is not in the list of processes.
printf '%s\n' "${BEATKNN_TOKEN:+Authorization: Bearer $BEATKNN_TOKEN}" >"$work/headers"

# Prints the reply's Location; its body is left in $work/reply. --retry also waits out a 429 or 503.
call() {
    path=$1
    shift
    rm -f "$work/reply"
    curl -sS --fail-with-body --retry 60 -H @"$work/headers" -D "$work/answer" -o "$work/reply" "$@" "$site$path" ||
        { cat "$work/reply" >&2; echo >&2; exit 1; }
    sed -n 's/^[Ll]ocation: *//p' "$work/answer" | tr -d '\r'
}

quoted_file=$(printf '%s' "$dataset_file" | sed 's/["\\]/\\&/g')
dataset=$(call /api/v1/datasets -F "file=@\"$quoted_file\"")
for name in data folds; do
    call "$dataset/$name.csv"
    mv "$work/reply" "$work/$name.csv"
done

"$@" "$work/data.csv" "$work/folds.csv" "$work/predictions.csv"

submission=$(call "$dataset/submissions" --form-string "method=$method" -F "file=@$work/predictions.csv")
echo "$site/submissions/${submission##*/}"
call "$submission/gate?require=${REQUIRE:-better}&wait=60"
cat "$work/reply"
echo
