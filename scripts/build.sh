#!/usr/bin/env bash
# Usage: build.sh PRESET [TARGET...]. Builds into build/PRESET.
source "$(dirname "$0")/common.sh"

need_preset "$1"
cmake --preset "$1" --no-warn-unused-cli >/dev/null
cmake --build --preset "$1" ${2:+--target "${@:2}"}
