#!/usr/bin/env bash
# The CUDA target on a GPU, with the `python` on the path and no network. Each part runs even if an
# earlier one fails, and has a limit, so that all are done in ten minutes on 16 cores.
# SHARED may name a folder with gpu/, conformance/, zoo/ and yardstick/.
set -uo pipefail
cd "$(dirname "$0")/.."
python -c 'import torch; print(torch.cuda.get_device_name(), "torch", torch.__version__)' || exit
site=$PWD/build/gpu/site
python -m pip install --quiet --no-index --no-build-isolation --no-deps --upgrade --target "$site" . \
  --config-settings=build-dir=build/gpu/cmake || exit
export PYTHONPATH=$site:$PWD/tests PYTHONUNBUFFERED=1 FIRESTEEL_CACHE_DIR=$PWD/build/gpu/kernels
export FIRESTEEL_CUDA_WAIT=1
python -m firesteel info

failed=0
logs=$(mktemp -d)
jobs_started=()
# start NAME SECONDS COMMAND...: in the background, until `finish`.
start() {
  timeout "$2" "${@:3}" >"$logs/$1" 2>&1 &
  jobs_started+=("$!:$1")
}
finish() {
  for job in "${jobs_started[@]}"; do
    wait "${job%%:*}"
    status=$?
    [ $status -eq 0 ] || failed=1
    echo "== ${job#*:}: exit status $status, at $SECONDS s"
    tail -n 60 "$logs/${job#*:}"
  done
  jobs_started=()
}

[ -z "${SHARED:-}" ] || start trial 60 python "$SHARED/gpu/trial.py"
finish
tests=(python -m pytest --quiet --tb=short -p no:cacheprovider)
FIRESTEEL_TEST_GPU=1 start kernels 150 "${tests[@]}" tests/cuda/test_kernels.py
FIRESTEEL_TEST_GPU=1 start graphs 150 "${tests[@]}" tests/cuda/test_graphs.py
for tier in 0 1 2; do
  FIRESTEEL_CUDA_TIER=$tier start "device-tier-$tier" 150 "${tests[@]}" tests/cuda/cases_on_device.py
done
for tier in ${SHARED:+0 2}; do
  FIRESTEEL_CUDA_TIER=$tier start "cases-tier-$tier" 170 python "$SHARED/conformance/run.py" \
    --device cuda --jobs 8 "$SHARED/zoo" "$SHARED/conformance"
done
finish
[ -z "${SHARED:-}" ] || FIRESTEEL_CUDA_TIER=2 FIRESTEEL_CUDA_WAIT=0 start yardstick $((590 - SECONDS)) \
  python "$SHARED/yardstick/measure.py" --together --compilers firesteel,inductor_graphs \
  gpu-small gpu-fusion gpu-inference gpu-training
finish
exit $failed
