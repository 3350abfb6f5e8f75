// Package nodebinary supplies the static Linux build of toolserver-node, which the manager
// mounts in every sandbox.
package nodebinary

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

const pathVariable = "TOOLSERVER_NODE_BINARY"

var machines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

// For returns the node for an architecture, named as Go or uname does. It takes the first of:
// the file that TOOLSERVER_NODE_BINARY names, the one embedded in a release, the one that
// `make build` put beside the executable, and one compiled from this program's own source.
func For(ctx context.Context, arch string) ([]byte, error) {
	switch arch {
	case "x86_64":
		arch = "amd64"
	case "aarch64":
		arch = "arm64"
	}
	if _, ok := machines[arch]; !ok {
		return nil, fmt.Errorf("the engine's architecture is %q, and the node runs only on amd64 and arm64", arch)
	}
	if path := os.Getenv(pathVariable); path != "" {
		node, err := load(path, arch)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", pathVariable, err)
		}
		return node, nil
	}

	name := "toolserver-node-linux-" + arch
	if node, err := embedded.ReadFile("embedded/" + name); err == nil {
		return node, nil
	}
	if dir, err := executableDir(); err == nil {
		if node, err := load(filepath.Join(dir, name), arch); !errors.Is(err, fs.ErrNotExist) {
			return node, err
		}
	}
	node, err := compile(ctx, name, arch)
	if err != nil {
		return nil, fmt.Errorf("compiling the node (a release has it built in, and %s can name one): %w", pathVariable, err)
	}
	return node, nil
}

func executableDir() (string, error) {
	path, err := os.Executable()
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	return filepath.Dir(path), err
}

// load reads a node, and refuses one that would fail in a sandbox with a far poorer message.
func load(path, arch string) ([]byte, error) {
	node, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	program, err := elf.NewFile(bytes.NewReader(node))
	if err != nil || program.Machine != machines[arch] {
		return nil, fmt.Errorf("%s is not a program for linux/%s: build it with GOOS=linux GOARCH=%[2]s", path, arch)
	}
	if program.Section(".interp") != nil {
		return nil, fmt.Errorf("%s is linked dynamically, and would not run in every image: build it with CGO_ENABLED=0", path)
	}
	return node, nil
}
