#!/bin/sh
# Writes a Debian root file system to standard output, as a tar archive. It stands in for
# the official image where no registry answers, and so holds the image's packages already.
#
#   bootstrap.sh SUITE PACKAGE,PACKAGE...
# shellcheck disable=SC2016 # apt and mmdebstrap expand these
set -eu
suite=$1
packages=$2

# A machine with no registry often has its own Debian mirror. With none, mmdebstrap picks one.
mirror() {
	apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Label: $1" | head -n 1
}
main=$(mirror Debian)
security=$(mirror Debian-Security)
set --
[ -z "$main" ] || set -- "deb $main $suite main"
[ -z "$main" ] || [ -z "$security" ] || set -- "$@" "deb $security $suite-security main"

# The host's mirror and apt settings serve the download alone: the last hooks take them out,
# and leave the sources that apt itself ships.
exec mmdebstrap --variant=apt --format=tar --include="$packages" \
	--keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
	--dpkgopt='force-unsafe-io' \
	--dpkgopt='path-exclude=/usr/share/man/*' \
	--dpkgopt='path-exclude=/usr/share/locale/*' \
	--dpkgopt='path-exclude=/usr/share/doc/*' \
	--dpkgopt='path-include=/usr/share/doc/*/copyright' \
	--dpkgopt='path-include=/usr/share/doc/apt/examples/*' \
	--setup-hook='apt-config dump Acquire | grep -v IndexTargets >"$1/etc/apt/apt.conf.d/99host"' \
	--customize-hook='cd "$1/etc" && rm -f apt/apt.conf.d/99host apt/sources.list apt/sources.list.d/* resolv.conf hostname' \
	--customize-hook='cp "$1/usr/share/doc/apt/examples/debian.sources" "$1/etc/apt/sources.list.d/"' \
	--customize-hook='find "$1/var/lib/apt/lists" "$1/var/cache/apt" "$1/var/log" -type f -delete' \
	--skip=cleanup/apt \
	"$suite" - "$@"
