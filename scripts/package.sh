#!/usr/bin/env bash
# Builds the Python package into .venv, with the flags of the `test` preset so that ccache serves both.
source "$(dirname "$0")/common.sh"

.venv/bin/pip install --quiet --no-build-isolation --no-deps --editable . \
  --config-settings build-dir=build/python --config-settings cmake.define.TREADLE_WERROR=ON
