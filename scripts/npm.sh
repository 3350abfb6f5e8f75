#!/bin/sh
# Installs package.json's tools, unless they are up to date.
set -eu
cd "$(dirname "$0")/.."
# shellcheck source=scripts/env.sh
. scripts/env.sh

scripts/tools.sh npm
if [ ! -f node_modules/.package-lock.json ] || [ -n "$(find package-lock.json -newer node_modules/.package-lock.json)" ]; then
	npm ci --loglevel error --no-audit --no-fund
fi
