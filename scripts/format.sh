#!/usr/bin/env bash
source "$(dirname "$0")/common.sh"

cpp_files | xargs .venv/bin/clang-format -i
.venv/bin/ruff check --fix-only
.venv/bin/ruff format
