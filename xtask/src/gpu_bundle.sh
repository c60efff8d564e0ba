#!/usr/bin/env bash
# Checks and times dioid on this machine's first GPU. It needs NVIDIA's driver and cuBLAS, and no Rust.
#
# Usage: ./run.sh [--out DIR] [STEP...]
#
# The steps, which all run in this order if none is named:
#   tests       the device tests, with the usual workspace and with a small one
#   cases       the case files in a folder `cases` beside this script, answered into DIR/answers
#   bench       the benchmark, with the arguments in BENCH_OPTIONS
#   pytorch     the same jobs in PyTorch
#   python      the Python package's tests on PyTorch's and JAX's own arrays, which need pytest
#   candle      the tests of dioid-candle on candle's own arrays
#   memcheck, initcheck, racecheck, synccheck
#               the device tests under that tool of compute-sanitizer
# A step of tests takes a filter: `racecheck:conv` runs only those whose names hold `conv`.
#
# A step fails after STEP_SECONDS, by default 570, so that one fits a lease of 10 minutes. A step that
# this machine cannot run is skipped. Logs go to DIR, by default `results`.
set -uo pipefail
here=$(cd "$(dirname "$0")" && pwd)
limit=${STEP_SECONDS:-570}
all=(tests cases bench pytorch python candle memcheck initcheck racecheck synccheck)

out=results
if [ "${1:-}" = --out ]; then
  out=${2:?--out needs a folder}
  shift 2
fi
[ $# -gt 0 ] || set -- "${all[@]}"
for step; do
  if [[ " ${all[*]} " != *" ${step%%:*} "* ]]; then
    echo "there is no step '$step'; the steps are: ${all[*]}" >&2
    exit 2
  fi
done
mkdir -p "$out" || exit 1

programs=$(mktemp -d)
trap 'rm -r "$programs"' EXIT
for name in devices candle case-runner gpu _native; do
  gzip --decompress --stdout "$here/$name.gz" >"$programs/$name" && chmod +x "$programs/$name" || exit 1
done

# Runs a command into the log that is named first, and sets the verdict.
logged() {
  local log=$out/$1
  shift
  timeout --kill-after 10 "$limit" "$@" 2>&1 | tee "$log"
  case ${PIPESTATUS[0]} in
    0) verdict=passed ;;
    124) verdict="FAILED: stopped after $limit s" ;;
    *) verdict=FAILED ;;
  esac
}

run_step() {
  local name=${1%%:*} log=${1//[^[:alnum:]_]/-}.log
  # The tests of resources and of libraries need the simulator.
  local tests=("$programs/devices" --skip resources --skip libraries::)
  [[ $1 != *:* ]] || tests+=("${1#*:}")
  case $name in
    tests) logged "$log" "${tests[@]}" ;;
    cases)
      verdict="skipped: there is no folder of cases"
      [ ! -d "$here/cases" ] || logged "$log" "$programs/case-runner" "$here/cases" "$out/answers" --device cuda
      ;;
    bench)
      # shellcheck disable=SC2086
      logged dioid.csv "$programs/gpu" ${BENCH_OPTIONS:-}
      ;;
    pytorch)
      verdict="skipped: PyTorch with CUDA is not installed"
      if timeout 20 python3 -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("torch"))' 2>/dev/null; then
        logged pytorch.csv python3 "$here/gpu.py"
        ! grep -q "not compiled with CUDA" "$out/pytorch.csv" || verdict="skipped: this PyTorch lacks CUDA"
      fi
      ;;
    python)
      verdict="skipped: pytest or PyTorch with CUDA is not installed"
      timeout 120 python3 -c 'import pytest, sys, torch; sys.exit(not torch.cuda.is_available())' 2>/dev/null || return
      tar --extract --file "$here/python.tar" --directory "$programs"
      cp "$programs/_native" "$programs/python/dioid/_native.abi3.so"
      logged "$log" env PYTHONPATH="$programs/python" python3 -m pytest "$programs"/tests/test_{cuda,gpu}.py
      ;;
    candle) logged "$log" "$programs/candle" ;;
    *)
      verdict="skipped: compute-sanitizer is not on the path"
      command -v compute-sanitizer >/dev/null || return
      # The large cases would not fit the time.
      logged "$log" compute-sanitizer --tool "$name" --error-exitcode 1 "${tests[@]}" --skip large::
      ! grep -q "^=====.*Device not supported" "$out/$log" || verdict="skipped: compute-sanitizer refuses this device"
      ;;
  esac
  # A filter that matches nothing must not pass.
  [ "$verdict" != passed ] || ! grep -qs "^running 0 tests" "$out/$log" || verdict="FAILED: no test matches"
}

export DIOID_TEST_DEVICE=cuda:0
verdicts=()
for step; do
  printf '\n== %s\n' "$step"
  run_step "$step"
  verdicts+=("$step: $verdict")
done
echo
printf '%s\n' "${verdicts[@]}" | tee -a "$out/summary.txt"
[[ ${verdicts[*]} != *FAILED* ]]
