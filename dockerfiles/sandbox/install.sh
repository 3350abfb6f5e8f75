#!/bin/sh
# Installs the Debian packages that a list beside this script names. It needs no network
# when the base has them all, as one from bootstrap.sh does.
set -eu
missing=
while read -r package; do
	dpkg -s "$package" >/dev/null 2>&1 || missing="$missing $package"
done <"$(dirname "$0")/$1"
[ -n "$missing" ] || exit 0

apt-get update
# shellcheck disable=SC2086 # a list of words
DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $missing
rm -rf /var/lib/apt/lists/*
