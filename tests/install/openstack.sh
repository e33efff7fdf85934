#!/usr/bin/env bash
# Installs Keystone and Magnum under the tools directory $1, as $1/bin/openstack-python.
set -euo pipefail
tools=$(realpath -m "$1")
requirements=$(realpath "$(dirname "$0")/../openstack/local/requirements.txt")
venv=$tools/openstack

if ! cmp -s "$requirements" "$venv/installed.txt"; then
    rm -rf "$venv"
    # The pins are for Python 3.11.
    "$(command -v python3.11 || command -v python3)" -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check --no-deps --no-compile \
        --requirement "$requirements"
    cp "$requirements" "$venv/installed.txt"
fi

# A link would lose the virtual environment, which Python finds from its own path.
mkdir -p "$tools/bin"
printf '#!/usr/bin/env bash\nexec %q "$@"\n' "$venv/bin/python" >"$tools/bin/openstack-python"
chmod +x "$tools/bin/openstack-python"
