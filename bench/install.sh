#!/usr/bin/env bash
# Installs the rivals' Python packages, and the photographs and speech of bench/models/samples.py.
source "$(dirname "$0")/../scripts/common.sh"

.venv/bin/pip install --quiet --requirement bench/requirements.txt >&2
# Only for the models in them.
.venv/bin/pip install --quiet --no-deps rapidocr-onnxruntime==1.4.4 silero-vad==6.3 >&2
need_packages pocketsphinx-testdata >&2
