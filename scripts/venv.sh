#!/usr/bin/env bash
# Brings .venv up to date with requirements-dev.txt, and installs what building the package takes.
source "$(dirname "$0")/common.sh"

need_preset release
need_packages python3-dev python3-venv

installed=.venv/requirements-dev.txt
if ! cmp --silent requirements-dev.txt "$installed"; then
  [[ -x .venv/bin/pip ]] || python3 -m venv .venv
  echo "Installing requirements-dev.txt into .venv"
  .venv/bin/pip install --quiet "$(grep '^torch==' requirements-dev.txt)"
  .venv/bin/pip install --quiet --requirement requirements-dev.txt
  cp requirements-dev.txt "$installed"
fi
