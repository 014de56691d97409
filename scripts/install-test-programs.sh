#!/bin/sh
# Installs the programs that the tests drive, where that needs no password. Tests skip what is still missing.
set -u
cd "$(dirname "$0")/.."

missing=""
need() { command -v "$1" >/dev/null 2>&1 || missing="$missing $2"; }
if apt-cache show chromium-headless-shell >/dev/null 2>&1; then
    need chromium-headless-shell chromium-headless-shell
else
    need chromium chromium
fi
need bwrap bubblewrap
need dot graphviz
need node nodejs
need npm npm
need munged munge
need slurmctld slurmctld
need slurmd slurmd
need slurmdbd slurmdbd
need mariadbd mariadb-server-core
need mariadb mariadb-client-core
need sbatch slurm-client
ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || need initdb postgresql

if [ -n "$missing" ]; then
    if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null 2>&1; then
        echo "Installing:$missing"
        export DEBIAN_FRONTEND=noninteractive
        # shellcheck disable=SC2086
        apt-get update -qq && apt-get install -qq -y --no-install-recommends $missing >/dev/null
    else
        echo "Tests that need these will be skipped:$missing"
        echo "On Debian: sudo apt-get install --no-install-recommends$missing"
    fi
fi

# Debian has no S3 server.
if ! command -v weed >/dev/null 2>&1 && [ ! -x .venv/seaweedfs/bin/weed ]; then
    if command -v micromamba >/dev/null 2>&1; then
        micromamba create --quiet --yes --prefix "$PWD/.venv/seaweedfs" --override-channels --channel conda-forge seaweedfs >/dev/null
    else
        echo "Tests of S3 will be skipped. They need seaweedfs, from conda-forge."
    fi
fi

if command -v npm >/dev/null 2>&1; then
    for manifest in tests/*/js/package.json; do
        folder=$(dirname "$manifest")
        [ ! -f "$manifest" ] || [ "$folder/node_modules" -nt "$manifest" ] ||
            npm install --silent --no-package-lock --no-audit --no-fund --prefix "$folder"
    done
fi
exit 0
