# shellcheck shell=bash
# Runs the GPU check's steps, counts their results, and writes the report. The caller sources
# common.sh, and sets `part` to a name and `deadline` to a value of $SECONDS.
#
# A step must end `keep` seconds before the deadline, to leave time for later steps. However, it
# always gets at least half of the time that is left.

part='' deadline=0 keep=0 max_cases=1000000
seconds_for_case=60
summary=()
total_passed=0 total_failed=0 total_skipped=0 is_incomplete=''

# Starts the report. Takes its path and its title.
start_report() {
  local first_line='Lockstep GPU check'
  report_file=$1
  # Replace a file only if it is a report, from this release or an earlier one.
  [[ ! -s $1 ]] || head -n 2 "$1" | grep -qE "^($first_line|=== the machine)" ||
    die "'$1' is not a report of gpu-check, so it was left as it is; name another file"
  mkdir -p "$(dirname "$1")"
  echo "$first_line: $2" >"$1"
  scratch=$(mktemp -d)
  trap 'end_running_step; rm -rf "$scratch"' EXIT
}

write() { tee -a "$report_file"; }

end_running_step() {
  [[ -z ${running_step:-} ]] || kill -KILL -- "-$running_step" 2>/dev/null || true
  running_step=''
}

# Runs a command or a function until $step_end at the latest, and then kills every process that it
# started. Its output goes to $scratch/output, and to the report as it appears. The exit code is 124
# if time ran out.
run_in_time() {
  local code=0 copier
  : >"$scratch/output"
  ((SECONDS < step_end)) || return 124
  set -m # The step gets a process group of its own.
  ("$@") </dev/null >"$scratch/output" 2>&1 &
  running_step=$!
  set +m
  tail -n +1 -s 0.05 -f --pid "$running_step" "$scratch/output" >>"$report_file" &
  copier=$!
  {
    while kill -0 "$running_step" && ((SECONDS < step_end)); do sleep 0.05; done
    if kill -0 "$running_step"; then code=124; else wait "$running_step" || code=$?; fi
    end_running_step
    wait "$copier"
  } 2>/dev/null
  return "$code"
}

begin_step() {
  step_name=$1 step_start=$SECONDS passed=0 failed=0 skipped=0 out_of_time=''
  local half=$(((deadline - SECONDS) / 2))
  step_end=$((deadline - (keep < half ? keep : half)))
  printf '\n=== %s: %s\n' "$part" "$step_name" | write
}

end_step() {
  local verdict=passed
  ((skipped == 0)) || verdict='partly skipped'
  ((skipped == 0 || passed > 0)) || verdict=SKIPPED
  [[ -z $out_of_time ]] || verdict=INCOMPLETE is_incomplete=yes
  ((failed == 0)) || verdict=FAILED
  ((total_passed += passed, total_failed += failed, total_skipped += skipped)) || true
  summary+=("$verdict: $part: $step_name ($passed passed, $failed failed, $skipped skipped; $((SECONDS - step_start)) s)")
  echo "${summary[-1]}" | write
  ((failed == 0)) && [[ -z $out_of_time ]]
}

# Reports a step as skipped. Takes the step's name and the reason.
skipped_step() {
  begin_step "$1"
  echo "SKIPPED: $2" | write
  skipped=1
  end_step
}

# Runs a command as a step that counts as one check. Takes the step's name and the command. The
# check counts as skipped if the command prints any SKIPPED line.
command_step() {
  local code=0
  begin_step "$1"
  run_in_time "${@:2}" || code=$?
  if ((code == 124)); then
    skipped=1 out_of_time=yes
  elif ((code != 0)); then
    failed=1
    tail -n 30 "$scratch/output"
  elif grep -q '^SKIPPED: ' "$scratch/output"; then
    skipped=1
  else
    passed=1
  fi
  end_step
}

count_lines() { grep -c "^$1: " "$scratch/output" || true; }

# Takes a name and a command that runs a test program, and counts that program's cases. If a case
# fails, crashes or hangs, the program is started again with the next one.
cases_step() {
  local command=("${@:2}") count=0 last next=1 code ended reason='as --cases asks'
  begin_step "$1"
  count=$(timeout 30 "${command[@]}" --count 2>&1 | tee "$scratch/count" |
    sed -n 's/.*passing the current filters: \([0-9]*\).*/\1/p') || true
  if ((${count:=0} == 0)); then
    cat "$scratch/count" <(echo "FAILED: no test case was found") | write
    failed=1
  fi
  last=$((count < max_cases ? count : max_cases))
  while ((next <= last)); do
    code=0
    run_in_time env LOCKSTEP_TEST_VERBOSE=1 LOCKSTEP_TEST_STOP_AT_FAILURE=1 \
      "LOCKSTEP_TEST_SECONDS=$seconds_for_case" \
      "${command[@]}" --no-colors "--first=$next" "--last=$last" || code=$?
    ((passed += $(count_lines passed), failed += $(count_lines FAILED), skipped += $(count_lines SKIPPED))) || true
    ended=$(($(count_lines passed) + $(count_lines FAILED) + $(count_lines SKIPPED)))
    next=$((next + ended))
    grep '^FAILED: ' "$scratch/output" || true
    if ((code == 124)); then
      out_of_time=yes
      break
    elif ((ended == 0 || $(count_lines running) > ended)); then
      echo "FAILED: case $next ended the program with exit code $code: $(sed -n 's/^running: //p' "$scratch/output" | tail -n 1)" | write
      ((failed += 1, next += 1))
    elif ((code != 0 && code != 77 && $(count_lines FAILED) == 0)); then
      echo "FAILED: the program ended with exit code $code outside its cases" | write
      ((failed += 1))
    fi
  done
  if ((next <= count)); then
    if [[ -n $out_of_time ]]; then reason='for lack of time'; fi
    echo "SKIPPED: $((count - next + 1)) more cases, $reason" | write
    ((skipped += count - next + 1))
  fi
  end_step
}

# Exits with 1 if anything failed, and else with 2 if time ran out.
end_report() {
  printf '%s\n' '' '=== Summary' "${summary[@]}" "It took $SECONDS s." \
    "gpu-check: $total_passed passed, $total_failed failed, $total_skipped skipped" | write
  say "the report is in $report_file"
  ((total_failed == 0)) || exit 1
  [[ -z $is_incomplete ]] || exit 2
}
