#!/usr/bin/env bash
# Makes stand-ins for the images that docker-compose.yml pulls, for an engine that reaches no
# registry, and prints the variables that name them. They hold this machine's Go and mongod.
#
#   export $(scripts/base-images.sh) && docker compose up --build
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/env.sh
. scripts/env.sh
export CGO_ENABLED=0 GOWORK=off

# make_image NAME OPTION... imports the paths on standard input, unless it did before, and prints the tag.
make_image() {
	local paths tag
	paths=$(sort -u)
	tag=toolserver-$1:$(cksum <<<"$paths $*" | cut -d ' ' -f 1)
	if ! docker image inspect "$tag" >/dev/null 2>&1; then
		echo "Making $tag" >&2
		{ cut -c 2- <<<"$paths" | tar -c --dereference --hard-dereference -C / -T - -C "$empty" tmp data/db | docker import "${@:2}" - "$tag" >/dev/null; } ||
			{ docker rmi "$tag" >/dev/null 2>&1; return 1; }
	fi
	echo "$tag"
}

# The toolchain, the modules, and what Go has compiled of them, which spares the build some minutes.
go_paths() {
	local root cache compiled
	root=$(go env GOROOT)
	cache=$(go env GOCACHE)
	printf '%s\n' "$root"/{VERSION,go.env,bin,pkg}
	find "$root/src" \( -name testdata -o -path "$root/src/cmd" \) -prune -o -type f ! -name '*_test.go' -print
	# Whole modules would be several times as large as the files that the build reads.
	# shellcheck disable=SC2016 # the template's variables
	go list -deps -f '{{if and .Module (not .Module.Main)}}{{.Module.GoMod}}{{$dir := .Dir}}
		{{- range .GoFiles}}{{printf "\n%s/%s" $dir .}}{{end}}{{range .SFiles}}{{printf "\n%s/%s" $dir .}}{{end}}
		{{- range .HFiles}}{{printf "\n%s/%s" $dir .}}{{end}}{{range .EmbedFiles}}{{printf "\n%s/%s" $dir .}}{{end}}{{end}}' ./cmd/... |
		sed '/\/@v\/.*\.mod$/ { p; s/\.mod$/.ziphash/; }'
	compiled=$(go list -deps -export -f '{{if not (and .Module .Module.Main)}}{{.Export}}{{end}}' ./cmd/... | grep .)
	echo "$compiled"
	# An entry that ends in -a names, by its hash, the file that a step of the build made.
	grep -rlF --include='*-a' -f <(xargs basename -s -d <<<"$compiled") "$cache"
}

# with_libraries PROGRAM...
with_libraries() {
	printf '%s\n' "$@"
	ldd "$@" | awk '/^\t/ { print $2 == "=>" ? $3 : $1 }' | grep ^/ | xargs realpath --no-symlinks
}

scripts/tools.sh mongod
mongod=$(realpath "$(command -v mongod)")
empty=$(mktemp -d)
trap 'rm -rf "$empty"' EXIT
mkdir "$empty/data"
mkdir -m 1777 "$empty/tmp" "$empty/data/db"

go_image=$(go_paths | make_image go \
	--change "ENV PATH=$(go env GOROOT)/bin GOCACHE=$(go env GOCACHE) GOMODCACHE=$(go env GOMODCACHE) GOPROXY=off")
mongo_image=$(with_libraries "$mongod" /bin/bash | make_image mongo \
	--change "ENV PATH=$(dirname "$mongod"):/bin" --change 'USER 999:999')
printf '%s\n' "GO_IMAGE=$go_image" "MONGO_IMAGE=$mongo_image" RUNTIME_IMAGE=toolserver-sandbox:latest
