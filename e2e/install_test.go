package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/toolserver/toolserver/e2e/harness"
)

const installModule = "github.com/toolserver/toolserver"

// installRepository makes a repository of the checkout's files as they are now.
func installRepository(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	cliScript(t, harness.Root(), `git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -x -C "$COPY"
cd "$COPY"; export GIT_CONFIG_GLOBAL=/dev/null
git init -q; git add .; git -c user.name=test -c user.email=test@example.com commit -qm Copy
git remote add origin https://`+installModule, "COPY="+dir)
	return dir
}

// installRunsTheMainJob has a program, with no checkout, build the image and serve from an empty folder.
func installRunsTheMainJob(t *testing.T, program, version string, env ...string) *harness.Server {
	t.Helper()
	server := harness.Prepare(t, harness.Options{
		Command: "up", Program: program, Key: exampleKey,
		Env: append(env, "TOOLSERVER_API_KEYS="+exampleKey, "XDG_CACHE_HOME="+t.TempDir()),
	})
	c := newCLI(t, server)
	c.prints("^toolserver version "+version+"$", "--version")
	// The engine has each layer already, so this shows in seconds that the program holds the recipe.
	c.ok("image", "build")
	server.Restart()
	exampleCharts(t, server, "python3", examplePath("python/chart.py"))
	return server
}

func TestInstallFromAReleaseArchive(t *testing.T) {
	repository, unpacked := installRepository(t), t.TempDir()
	// One platform stands for the four.
	config := filepath.Join(repository, ".goreleaser.yml")
	all, err := os.ReadFile(config)
	harness.Must(t, err)
	otherArch := map[string]string{"amd64": "arm64", "arm64": "amd64"}[runtime.GOARCH]
	one := strings.NewReplacer("[linux, darwin]", "[linux]", "[amd64, arm64]", "["+runtime.GOARCH+"]").Replace(string(all))
	harness.Must(t, os.WriteFile(config, []byte(regexp.MustCompile(".*GOARCH="+otherArch+".*\n").ReplaceAllString(one, "")), 0o600))
	cliScript(t, repository, `git tag --no-sign v1.2.3; goreleaser release --skip=publish,validate >&2
cd dist; sha256sum --check checksums.txt; tar -xzf toolserver_linux_`+runtime.GOARCH+`.tar.gz -C "$INTO" toolserver LICENSE`, "INTO="+unpacked)
	harness.Must(t, os.RemoveAll(repository))

	// With no source and no published version, the node can come only from inside the program.
	installRunsTheMainJob(t, filepath.Join(unpacked, "toolserver"), `v1\.2\.3`)
}

func TestInstallWithGo(t *testing.T) {
	repository, bin := installRepository(t), t.TempDir()
	version := "v0.0.1-test" + cliScript(t, repository, "git rev-parse HEAD")
	goEnv := strings.Split(cliScript(t, bin, `for name in GOCACHE GOMODCACHE GOPROXY GOSUMDB; do echo "$name=$(go env $name)"; done`), "\n")
	goEnv = append(goEnv, "GOPRIVATE=github.com/toolserver", "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+installModule)
	// Only with the usual module cache does Go reuse what it has compiled, so the test's version is taken out of it again.
	t.Cleanup(func() {
		cliScript(t, bin, `cd "$GOMODCACHE"; shopt -s nullglob
for source in $MODULE@$VERSION*; do chmod -R u+w "$source" && rm -r "$source"; done
rm -f cache/download/$MODULE/@v/{list,$VERSION.*}
for info in cache/vcs/*.info; do if grep -q "https://$MODULE$" "$info"; then rm -rf "${info%.info}"*; fi; done`,
			append(goEnv, "MODULE="+installModule, "VERSION="+version)...)
	})
	cliScript(t, repository, "git tag --no-sign "+version)
	cliScript(t, bin, "go install "+installModule+"/cmd/toolserver@"+version, append(goEnv, "GOBIN="+bin)...)
	harness.Must(t, os.RemoveAll(repository))

	server := installRunsTheMainJob(t, filepath.Join(bin, "toolserver"), regexp.QuoteMeta(version), goEnv...)
	server.Restart()
	if count := strings.Count(server.Log(), "compiling the node"); count != 1 {
		t.Errorf("two starts compiled the node %d times", count)
	}
}
