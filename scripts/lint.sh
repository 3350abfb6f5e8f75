#!/usr/bin/env bash
# Runs the linters and type checkers, and installs those that are missing.
#
#   lint.sh                  all of them
#   lint.sh go [PACKAGE...]  golangci-lint, which includes go vet
#   lint.sh python           ruff and mypy
#   lint.sh js               eslint and tsc
#   lint.sh shell            shellcheck
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/env.sh
. scripts/env.sh

# files PATTERN... lists the project's files, committed or not.
files() {
	git ls-files --cached --others --exclude-standard -- "$@" ':!*/testdata/*'
}

lint_go() {
	scripts/tools.sh golangci-lint
	(($#)) || set -- ./... ./e2e/...
	golangci-lint run "$@"
}

lint_python() {
	scripts/tools.sh ruff mypy
	files '*.py' | xargs -r ruff check --quiet
	files '*.py' | xargs -r ruff format --quiet --diff
	# Each file is a program of its own, and two may have one name.
	files '*.py' ':!*_test.py' ':!*/test_*.py' | xargs -r -n 1 mypy --no-error-summary
}

lint_js() {
	scripts/npm.sh
	npm run --silent lint
}

lint_shell() {
	scripts/tools.sh shellcheck
	files '*.sh' .ci/run | xargs shellcheck --external-sources
}

case ${1:-all} in
go | python | js | shell) "lint_$1" "${@:2}" ;;
all)
	failed=0
	for language in shell python js go; do
		echo "Linting: $language" >&2
		scripts/lint.sh "$language" || failed=1
	done
	exit "$failed"
	;;
*)
	sed -n '2,/^set /s/^# \{0,1\}//p' "$0" >&2
	exit 2
	;;
esac
