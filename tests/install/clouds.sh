#!/usr/bin/env bash
# Installs moto, a mock of AWS, and Google's published API descriptions into the directory $1.
set -euo pipefail
moto='moto[server]==5.2.7'
descriptions='google-api-python-client==2.204.1'

mkdir -p "${1:?usage: clouds.sh TOOLS_DIRECTORY}/bin"
tools=$(cd "$1" && pwd)
venv=$tools/clouds
if [[ $(cat "$venv/installed" 2>/dev/null) != "$moto $descriptions" ]]; then
    python3 -m venv --clear "$venv"
    install=("$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile)
    "${install[@]}" "$moto"
    "${install[@]}" --no-deps "$descriptions"
    echo "$moto $descriptions" >"$venv/installed"
fi
ln -sfn "$venv/bin/moto_server" "$tools/bin/moto_server"
# Tests look for both on the PATH.
ln -sfn "$venv"/lib/python*/site-packages/googleapiclient/discovery_cache/documents \
    "$tools/bin/google-api-descriptions"
