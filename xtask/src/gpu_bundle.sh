#!/usr/bin/env bash
# Checks and times dioid on this machine's first GPU. It needs NVIDIA's driver and cuBLAS, and no Rust.
#
# Usage: ./run.sh [OUT_DIR]
#
# Logs go to OUT_DIR (by default `results`). Case files in a folder `cases` beside this script are
# answered into OUT_DIR/answers. Arguments in BENCH_OPTIONS go to the benchmark.
set -uo pipefail
here=$(cd "$(dirname "$0")" && pwd)
out=${1:-results}
mkdir -p "$out"
failed=0

programs=$(mktemp -d)
trap 'rm -r "$programs"' EXIT
for name in devices case-runner gpu; do
  gzip --decompress --stdout "$here/$name.gz" >"$programs/$name" && chmod +x "$programs/$name" || exit 1
done

step() {
  local log=$out/$1
  shift
  printf '\n== %s\n' "$*"
  "$@" 2>&1 | tee "$log" || failed=1
}

export DIOID_TEST_DEVICE=cuda:0
# The tests of resources need the simulator.
tests=("$programs/devices" --skip resources)
step tests.log "${tests[@]}"
if command -v compute-sanitizer >/dev/null; then
  for tool in memcheck initcheck racecheck synccheck; do
    step "$tool.log" compute-sanitizer --tool "$tool" --error-exitcode 1 "${tests[@]}"
  done
else
  echo "compute-sanitizer is not on the path, so it was not run"
fi
if [ -d "$here/cases" ]; then
  step cases.log "$programs/case-runner" "$here/cases" "$out/answers" --device cuda
fi
# shellcheck disable=SC2086
step dioid.csv "$programs/gpu" ${BENCH_OPTIONS:-}
if python3 -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' 2>/dev/null; then
  step pytorch.csv python3 "$here/gpu.py"
else
  echo "PyTorch with CUDA is not installed, so it was not timed"
fi
exit "$failed"
