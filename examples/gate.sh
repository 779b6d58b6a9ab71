#!/bin/sh
# Fails unless a method holds up against tuned k-NN, or against another method. Needs only curl.
#
#     gate.sh [-o OPTION=VALUE]... DATA METHOD COMMAND...
#
# DATA is a file to upload, the id of a dataset that is there already, or the name of a suite.
# -o gives an upload option, such as `-o target=class`, `-o suite=mine` or `-o test_file=@test.csv`.
# COMMAND is run on each dataset as `COMMAND... data.csv folds.csv predictions.csv`, and must write the last of these.
#
# BEATKNN_URL, BEATKNN_TOKEN  the service, and your token
# REQUIRE                     `better` (the default), `not_worse` or `no_regression`
# COMMIT                      the version of your code; for a suite, the default is a name for this run alone
# AGAINST                     another method's name or, on one dataset, a submission's id; default: tuned k-NN
# AGAINST_COMMIT              a commit of AGAINST, or else of METHOD itself
# SEEDS                       such as "0 1 2": COMMAND runs once for each, with SEED set, and the mean counts;
#                             default: those three for `no_regression`, unless you set SEED yourself
# METRIC, MARGIN              default: each dataset's metric, and one point or 1% of an error
# TIMEOUT                     seconds to wait for the verdict; default: 3600
#
# The exit code is 0 if the requirement holds, 1 if it does not, and 2 for any error.
set -eu
work=$(mktemp -d) || exit 2
closed=
trap 'code=$?; rm -rf "$work"; [ $code = 0 ] || [ -n "$closed" ] || exit 2' EXIT
trap 'exit 2' INT TERM

fail() { printf 'gate.sh: %s\n' "$1" >&2; exit 2; }
usage() { fail "usage: gate.sh [-o OPTION=VALUE]... DATA METHOD COMMAND..."; }
quoted() { printf '"%s"' "$(printf '%s' "$1" | sed 's/["\\]/\\&/g')"; }
header() { sed -n "s/^$1: *//p" "$work/headers" | tr -d '\r' | tail -n 1; }
reason() { head -c 2000 "$work/reply"; }

# Each line is an option of curl's.
: >"$work/upload"
while getopts o: flag; do
    case $flag:${OPTARG:-} in
        o:test_file=* | o:splits=*)
            file=${OPTARG#*=}
            printf 'form = %s\n' "$(quoted "${OPTARG%%=*}=@$(quoted "${file#@}")")" ;;
        o:*=*) printf 'form-string = %s\n' "$(quoted "$OPTARG")" ;;
        *) usage ;;
    esac >>"$work/upload"
done
shift $((OPTIND - 1))
[ $# -ge 3 ] || usage
data=$1
method=$2
shift 2
site=${BEATKNN_URL:-http://127.0.0.1:8000}
site=${site%/}

# In a file, so that the token is not in the list of processes.
printf '%s\n' "${BEATKNN_TOKEN:+Authorization: Bearer $BEATKNN_TOKEN}" >"$work/token"

# send SECONDS PATH CURL_OPTION...: sets $status, and leaves the body in $work/reply. A reply that says when to try
# again is obeyed if that is within SECONDS. Any other failure of the service or the network is tried three times.
send() {
    deadline=$(($(date +%s) + $1))
    path=$2
    shift 2
    failures=0
    while :; do
        : >"$work/reply"
        : >"$work/headers"
        status=$(curl -sS --connect-timeout 10 --max-time 900 -H @"$work/token" -D "$work/headers" -o "$work/reply" \
            -w '%{http_code}' "$@" "$site$path") || status=000
        case $status in 000 | 429 | 5??) ;; *) return ;; esac
        pause=$(header '[Rr]etry-[Aa]fter')
        case $status:$pause in
            *:*[!0-9]* | *: | 000:* | 50[0124]:*) failures=$((failures + 1)) pause=2 ;;
            *:0) pause=1 ;;
        esac
        [ $failures -lt 3 ] && [ $(($(date +%s) + pause)) -le $deadline ] || return 0
        printf 'gate.sh: trying again in %s s after status %s. %s\n' "$pause" "$status" "$(reason)" >&2
        sleep "$pause"
    done
}
succeeded() { case $status in 2??) ;; *) fail "$site$path: status $status. $(reason)" ;; esac; }
call() { send 90 "$@"; succeeded; }

suite=
if [ -e "$data" ]; then
    call /api/v1/datasets -K "$work/upload" -F "file=@$(quoted "$data")"
    datasets=$(header '[Ll]ocation')
    datasets=${datasets##*/}
else
    unknown="$data is neither a file, a dataset's id nor a suite."
    case $data in '' | *[!A-Za-z0-9\ ._-]*) fail "$unknown" ;; esac
    [ ! -s "$work/upload" ] || fail "-o is for a file, and $data is none. An uploaded dataset keeps its options."
    datasets=$data
    if ! printf '%s\n' "$data" | grep -qx '[0-9a-f]\{24\}'; then
        suite=$data
        send 90 "/api/v1/suites/$(printf '%s' "$suite" | sed 's/ /%20/g')"
        [ "$status" != 404 ] || fail "$unknown"
        succeeded
        datasets=$(sed 's/.*"datasets":\[\([^]]*\)].*/\1/' "$work/reply" | tr '",' '  ')
    fi
fi

# One run cannot tell a worse method from an unlucky seed.
[ "${REQUIRE:-}" != no_regression ] || [ -n "${SEEDS:-}${SEED:-}" ] || SEEDS="0 1 2"

# One submission has a gate of its own. Anything more is compared by its commit, so that no older result can count.
commit=${COMMIT:-}
by_commit=$suite${AGAINST_COMMIT:-}${SEEDS:-}
[ -n "$commit" ] || [ -z "$by_commit" ] || commit=run-$(date -u +%Y%m%d-%H%M%S)-$$

for dataset in $datasets; do
    for name in data folds; do
        call "/api/v1/datasets/$dataset/$name.csv"
        mv "$work/reply" "$work/$name.csv"
    done
    for seed in ${SEEDS:-none}; do
        [ "$seed" = none ] && seed= || export SEED="$seed"
        rm -f "$work/predictions.csv"
        "$@" "$work/data.csv" "$work/folds.csv" "$work/predictions.csv" || fail "$1 ended with code $?."
        [ -s "$work/predictions.csv" ] || fail "$1 wrote no predictions."
        call "/api/v1/datasets/$dataset/submissions" --form-string "method=$method" \
            ${commit:+--form-string "commit=$commit"} ${seed:+--form-string "seed=$seed"} \
            -F "file=@$(quoted "$work/predictions.csv")"
        submission=$(header '[Ll]ocation')
        echo "$site/submissions/${submission##*/}"
    done
done

if [ -n "$by_commit" ]; then
    [ -n "$suite" ] && chosen=suite=$suite || chosen=datasets=$datasets
    set -- /api/v1/comparison/gate --data-urlencode "$chosen" --data-urlencode "method=$method" \
        --data-urlencode "commit=$commit" --data-urlencode "against_commit=${AGAINST_COMMIT:-}"
else
    set -- "$submission/gate"
fi
send "${TIMEOUT:-3600}" "$@" --get --data wait=60 --data-urlencode "require=${REQUIRE:-better}" \
    --data-urlencode "against=${AGAINST:-}" --data-urlencode "metric=${METRIC:-}" --data-urlencode "margin=${MARGIN:-}"
if [ "$status" = 409 ] && grep -q '"passed": *false' "$work/reply"; then
    printf '%s\n' "$(reason)" >&2
    closed=yes
    exit 1
fi
succeeded
printf '%s\n' "$(cat "$work/reply")"
