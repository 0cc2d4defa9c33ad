# Sourced by the scripts beside it, from the repository's root.

# Makes a virtual environment with the package and the pins in file $1, and puts it on the PATH.
install_pinned() {
  local python=${PYTHON:-python3} venv=${BERT_VENV:-.venv}
  if [[ ! -x $venv/bin/pip ]]; then
    if ! "$python" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null; then
      echo "error: this needs Python 3.11, 3.12 or 3.13, but $python is" \
        "$("$python" --version 2>/dev/null || echo "missing")." \
        "Choose one, as in: PYTHON=python3.12 $0" >&2
      exit 1
    fi
    "$python" -m venv "$venv"
  fi
  PATH=$(cd "$venv/bin" && pwd):$PATH
  echo "Installing $1 into $venv. The first time takes a few minutes."
  python -m pip install --quiet --disable-pip-version-check --requirement "$1" --editable .
}
