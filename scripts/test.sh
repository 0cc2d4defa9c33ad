#!/usr/bin/env bash
# Runs every check. Usage: scripts/test.sh [--interop] [pytest's arguments]
# --interop adds the slow tests, and those that need torch, transformers and Hugging Face's hub.
# BERT_VENV chooses the virtual environment (.venv), and PYTHON the Python that makes it (python3).
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source scripts/install.sh

requirements=requirements-dev.txt selection="not interop and not slow"
if [[ ${1:-} == --interop ]]; then
  requirements=requirements-interop.txt selection=""
  shift
fi
install_pinned "$requirements"

set -x
ruff check
ruff format --check
mypy
lint-imports
pytest -n 2 -m "$selection" "$@"
