#!/usr/bin/env bash
# Runs every check. Usage: scripts/test.sh [--interop] [pytest's arguments]
# --interop adds the tests that need torch, transformers and models from the Hugging Face hub.
# BERT_VENV chooses the virtual environment (.venv), and PYTHON the Python that makes it (python3).
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source scripts/install.sh

requirements=requirements-dev.txt selection="not interop"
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
pytest -m "$selection" "$@"
