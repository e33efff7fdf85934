#!/usr/bin/env bash
# Installs Debian's Chromium and ChromeDriver, which the page is tested in. That needs root.
set -euo pipefail

command -v chromium >/dev/null && command -v chromedriver >/dev/null && exit
if ! command -v apt-get >/dev/null || ((EUID != 0)); then
    echo "to test the page, put chromium and chromedriver on the PATH" >&2
    exit 1
fi
export DEBIAN_FRONTEND=noninteractive
apt-get update -qq
apt-get install -qq --no-install-recommends chromium chromium-driver fonts-dejavu-core >/dev/null
