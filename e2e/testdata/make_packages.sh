#!/bin/bash
# Makes a package named tide for pip, apt, npm and git, as a static site in ./site.
set -euo pipefail
site=$PWD/site
mkdir -p "$site"/{simple/tide,apt,npm}
cd "$(mktemp -d)"

mkdir tide-1.0.dist-info
echo 'print("from pip")' >tide.py
printf 'Metadata-Version: 2.1\nName: tide\nVersion: 1.0\n' >tide-1.0.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >tide-1.0.dist-info/WHEEL
touch tide-1.0.dist-info/RECORD
wheel=tide-1.0-py3-none-any.whl
python3 -m zipfile -c "$site/simple/tide/$wheel" tide.py tide-1.0.dist-info
echo "<!DOCTYPE html><a href=\"$wheel\">$wheel</a>" >"$site/simple/tide/index.html"

mkdir -p deb/DEBIAN deb/opt
echo 'from apt' >deb/opt/tide
printf 'Package: tide\nVersion: 1.0\nArchitecture: all\nMaintainer: none\nDescription: test\n' >deb/DEBIAN/control
dpkg-deb --build deb "$site/apt/tide.deb"
{
	cat deb/DEBIAN/control
	printf 'Filename: ./tide.deb\nSize: %s\nSHA256: %.64s\n' "$(wc -c <"$site/apt/tide.deb")" "$(sha256sum "$site/apt/tide.deb")"
} >"$site/apt/Packages"

mkdir package
echo '{"name": "tide", "version": "1.0.0"}' >package/package.json
echo 'console.log("from npm")' >package/index.js
tar -czf "$site/npm/tide.tgz" package
jq --arg url "$1/npm/tide.tgz" '{name, "dist-tags": {latest: .version}, versions: {(.version): (. + {dist: {tarball: $url}})}}' \
	package/package.json >"$site/npm/tide"

git init -q repository
git -C repository -c user.name=test -c user.email=test@example.com commit -q --allow-empty -m 'from git'
git clone -q --bare repository "$site/tide.git"
git -C "$site/tide.git" update-server-info

echo 'a download' >"$site/file.txt"
