#!/usr/bin/env bash
# Builds the pinned engine's CUDA back end for cards that don't exist, and prints its path:
#
#   export LAYERDECK_TEST_CUDA=$(benchmarks/cardless/build.sh)
#
# Only the files that decide placement and sizes are compiled, and cardless.c takes the place of the
# CUDA runtime. It needs Linux, python3, gcc and the nvcc of CUDA 13, but no card and no driver. The
# first run takes about two minutes; the result is kept in the user's cache.
#
# ENGINE_SOURCE may name a folder with the pinned source, which saves a download.
set -euo pipefail
shopt -s inherit_errexit

here=$(cd "$(dirname "$0")" && pwd)
root=$here/../..
version=$(sed -nE 's/^PINNED_VERSION = "(.+)".*/\1/p' "$root/core/layerdeck/base/version.py")
recipe=$(cat "$here/build.sh" "$here/cardless.c" | cksum | cut -d ' ' -f 1)
library=${XDG_CACHE_HOME:-$HOME/.cache}/layerdeck-cardless/$version-$recipe/libggml-cuda.so

# A bare nvcc comes without the headers of cuBLAS and NVML.
fetch_headers() {
  printf '#include <cublas_v2.h>\n#include <nvml.h>\n' >headers.c
  if ! nvcc -E headers.c >/dev/null 2>&1; then
    venv/bin/pip -q install --no-deps --target wheels "nvidia-cublas==13.0.*" "nvidia-nvml-dev==13.0.*"
  fi
}

# Says which pairs of K and V types have a flash attention kernel, as a default build does.
attention_definitions() {
  local types=(Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 BF16 F16 F8_E4M3) keys values compiled
  for keys in "${types[@]}"; do
    for values in "${types[@]}"; do
      compiled=0
      if [[ $keys == "$values" && $keys != Q4_1 && $keys != Q5_* ]]; then
        compiled=1
      fi
      echo "-DGGML_CUDA_FA_${keys}_$values=$compiled"
    done
  done
}

compile_back_end() {
  local ggml=$1/ggml definitions file
  mapfile -t definitions < <(attention_definitions)
  cp "$ggml"/src/ggml-cuda/{ggml-cuda,fattn,lightning-indexer,topk-moe,allreduce}.cu .
  # No kernel can run, so computing a graph succeeds at once.
  sed -i 's/^static .* ggml_backend_cuda_graph_compute(.*{$/& return GGML_STATUS_SUCCESS;/' ggml-cuda.cu
  for file in ./*.cu; do
    nvcc -c -w -O1 -std=c++17 -arch=compute_86 -code=compute_86 -extended-lambda -Xcompiler -fPIC \
      -DNDEBUG -DGGML_BACKEND_DL -DGGML_BACKEND_SHARED -DGGML_BACKEND_BUILD -DGGML_SHARED \
      -DGGML_CUDA_NO_VMM '-DGGML_CUDA_FA_QUANTS="default"' "${definitions[@]}" \
      -I"$ggml"/{include,src,src/ggml-cuda} -Iwheels/nvidia/cu13/include "$file"
  done
  nvcc -c -w -Xcompiler -fPIC "$here/cardless.c"  # nvcc knows where the runtime's header is.
}

# Writes C for each function that is still missing. One of CUDA's succeeds and does nothing. One of
# the back end's own aborts with its name, so that it can never give a wrong size.
missing_functions() {
  nm --defined-only ./*.o | awk '{print $3}' | sort -u >defined
  printf '#include <stdio.h>\n#include <stdlib.h>\n'
  nm -u ./*.o | awk '$1 == "U" {print $2}' | sort -u | comm -23 - defined | sed -nE \
    -e 's/^_*cu.*/long &(void) { return 0; }/p' \
    -e 's/^_Z[0-9].*/void &(void) { puts("not compiled: &"); fflush(0); abort(); }/p'
}

build() {
  echo "Building the CUDA back end without a card. This takes minutes, and happens once."
  local source=${ENGINE_SOURCE:+$(realpath "$ENGINE_SOURCE")} program
  for program in python3 nvcc gcc g++; do
    if ! command -v "$program" >/dev/null; then
      echo "build.sh needs $program."
      exit 1
    fi
  done
  mkdir -p "$(dirname "$library")"
  work=$(mktemp -d "$(dirname "$library")/work.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  cd "$work"
  python3 -m venv venv
  source=$(PYTHONPATH=$root/core venv/bin/python "$root/tools/engine_source.py" "${source:-$version}")
  fetch_headers
  compile_back_end "$source"
  missing_functions >missing.c
  gcc -c -w -fPIC missing.c
  g++ -shared ./*.o -o built.so
  mv built.so "$library"
}

if [ ! -f "$library" ]; then
  build >&2
fi
echo "$library"
