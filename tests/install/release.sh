#!/usr/bin/env bash
# Installs what checks the image and the release workflow into the directory $1.
set -euo pipefail
tools=$(realpath -m "${1:?usage: release.sh TOOLS_DIRECTORY}")
mkdir -p "$tools/bin"
missing=()
for program in actionlint bwrap skopeo; do
  command -v "$program" >/dev/null || [[ -x $tools/bin/$program ]] || missing+=("$program")
done
((${#missing[@]})) || exit 0

micromamba create --yes --quiet --prefix "$tools/release" --channel conda-forge \
  actionlint bubblewrap skopeo
for program in "${missing[@]}"; do ln -sf "$tools/release/bin/$program" "$tools/bin/"; done
