# shellcheck shell=sh
# Source this file to use the programs that tools.sh installed and the engine that engine.sh started.

TOOLSERVER_TOOLS=${TOOLSERVER_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/toolserver/tools}
export TOOLSERVER_TOOLS

# The folder holds only what the machine lacked, so it can go first.
case ":$PATH:" in
*":$TOOLSERVER_TOOLS/bin:"*) ;;
*) export PATH="$TOOLSERVER_TOOLS/bin:$PATH" ;;
esac

if [ -z "${DOCKER_HOST:-}" ] && [ -S /run/toolserver/docker.sock ] && [ ! -S /var/run/docker.sock ]; then
	export DOCKER_HOST=unix:///run/toolserver/docker.sock
fi
