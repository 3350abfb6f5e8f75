package nodebinary

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"syscall"
)

const module = "github.com/toolserver/toolserver"

// compile builds the node into the user's cache folder. A published version is built once.
// A checkout may have changed, so Go is asked each time, and does nothing if it has not.
func compile(ctx context.Context, name, arch string) ([]byte, error) {
	source := sourceDir()
	version, published := publishedVersion()
	if source == "" && !published {
		return nil, errors.New("the source that this program was built from is gone: run `make build` in a checkout, and keep the files of bin/ together")
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(cache, "toolserver", "nodes", fmt.Sprintf("%.8x", sha256.Sum256([]byte(cmp.Or(version, source)))))
	lock, err := lockDir(dir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()

	path := filepath.Join(dir, name)
	node, err := load(path, arch)
	if err == nil && published {
		return node, nil
	} else if err != nil {
		slog.Info("compiling the node, which happens once and takes a minute or so", "arch", arch)
	}
	if source == "" {
		if source, err = download(ctx, dir, version); err != nil {
			return nil, err
		}
	}
	if _, err := runGo(ctx, source, arch, "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path, "./cmd/toolserver-node"); err != nil {
		return nil, err
	}
	return load(path, arch)
}

// publishedVersion returns module@version, if that is what `go install` built this program from.
func publishedVersion() (string, bool) {
	info, ok := debug.ReadBuildInfo()
	if !ok || info.Main.Path != module || info.Main.Sum == "" {
		return "", false
	}
	return module + "@" + info.Main.Version, true
}

// download fetches a version's source into the module cache, and returns its folder.
func download(ctx context.Context, workDir, version string) (string, error) {
	out, err := runGo(ctx, workDir, runtime.GOARCH, "mod", "download", "-json", version)
	if err != nil {
		return "", err
	}
	var found struct{ Dir string }
	err = json.Unmarshal(out, &found)
	return found.Dir, err
}

// sourceDir returns the checkout or module folder that this program was compiled in, or "" if it is gone.
func sourceDir() string {
	_, file, _, _ := runtime.Caller(0)
	root := filepath.Join(file, "..", "..", "..")
	if _, err := os.Stat(filepath.Join(root, "cmd", "toolserver-node")); err != nil || !filepath.IsAbs(root) {
		return ""
	}
	return root
}

// lockDir makes a folder, and keeps other processes out of it until the file is closed.
func lockDir(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		lock.Close()
		return nil, err
	}
	return lock, nil
}

func runGo(ctx context.Context, dir, arch string, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir = dir
	// go.work names e2e/, which a published copy of the module lacks.
	cmd.Env = append(cmd.Environ(), "GOWORK=off", "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go %s: %w\n%s%s", args[0], err, out, &stderr)
	}
	return out, nil
}
