#!/bin/sh
# Runs automake's TAP driver on one test file, and prints one line for the file in place of one for
# each test. The arguments are that driver's path, then its options: --test-name NAME --log-file LOG
# --trs-file RESULTS and so on. ALL_RESULTS names the result files of the whole run.
name=$3 log=$5 results=$7
start=$(date +%s)
sh "$@" >/dev/null || exit

n_files=0 n_done=0
for file in $ALL_RESULTS; do
    n_files=$((n_files + 1))
    [ ! -e "$file" ] || n_done=$((n_done + 1))
done

count() { grep -cE "^:test-result: ($1)" "$results"; }
n_failed=$(count 'FAIL|ERROR|XPASS') n_skipped=$(count SKIP)
line="$(count PASS) passed"
[ "$n_skipped" = 0 ] || line="$line, $n_skipped skipped"
[ "$n_failed" = 0 ] || line="$line, $n_failed FAILED (see $PWD/$log)"
printf '[%2d/%d] %s: %s in %d s\n' "$n_done" "$n_files" "$name" "$line" $(($(date +%s) - start))
grep -E '^(FAIL|ERROR|XPASS): ' "$log" | head -n 10
