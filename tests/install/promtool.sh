#!/usr/bin/env bash
# Unpacks Debian's promtool into the directory $1. It needs no root, and starts no service.
set -euo pipefail
tools=$(realpath -m "${1:?usage: promtool.sh TOOLS_DIRECTORY}")
if command -v promtool >/dev/null || [[ -x $tools/bin/promtool ]]; then exit; fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial" "$tools/bin"
cd "$work"
apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o APT::Sandbox::User=root)
"${apt[@]}" update
# Older releases have it in the server's package.
"${apt[@]}" download promtool 2>/dev/null || "${apt[@]}" download prometheus
dpkg-deb --fsys-tarfile ./*.deb | tar -x ./usr/bin/promtool
install usr/bin/promtool "$tools/bin/"
