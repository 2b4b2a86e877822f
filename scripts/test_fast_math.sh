#!/usr/bin/env bash
# On an x86-64 CPU without AVX-512 BF16, fast-math changes nothing, so `make test` cannot show that
# a model survives it. This runs that test, and AMX's, on a copy of the package that is built over SIMDe.
source "$(dirname "$0")/common.sh"

if [[ $host != x86_64 ]] || cpu_has avx512_bf16; then exit 0; fi

need_preset simde
package=$PWD/build/simde-package
.venv/bin/pip install --quiet --no-build-isolation --no-deps --upgrade --target "$package" \
  --config-settings build-dir=build/simde-python --config-settings cmake.define.TREADLE_SIMDE=ON .

# -S leaves out the hook of the editable install, which would take precedence over any path.
PYTHONPATH=$package:$(.venv/bin/python -c 'import site; print(site.getsitepackages()[0])')
export PYTHONPATH
.venv/bin/python -S -c 'import treadle; assert treadle.isa() == "avx512_bf16", treadle.isa()'
.venv/bin/python -S -m pytest tests/python/test_models.py -k minilm_keeps_its_meaning_under_fast_math
.venv/bin/python -S -m pytest tests/python/test_amx.py
