package nodebinary

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// buildEmpty compiles a program that does nothing, for linux/amd64.
func buildEmpty(t *testing.T, flags ...string) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "main.go"), []byte("package main\nfunc main() {}\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	args := append(append([]string{"build", "-o", "node"}, flags...), "main.go")
	if _, err := runGo(t.Context(), dir, "amd64", args...); err != nil {
		t.Fatal(err)
	}
	return filepath.Join(dir, "node")
}

func TestANamedNodeIsUsed(t *testing.T) {
	path := buildEmpty(t)
	t.Setenv(pathVariable, path)
	want, _ := os.ReadFile(path)
	for _, arch := range []string{"amd64", "x86_64"} {
		if got, err := For(t.Context(), arch); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s: got %d bytes and error %v, want the file's %d", arch, len(got), err, len(want))
		}
	}
}

func TestANodeThatCannotRunIsRefused(t *testing.T) {
	static := buildEmpty(t)
	for _, test := range []struct{ path, arch, want string }{
		{static, "aarch64", "GOARCH=arm64"},
		{static, "s390x", "only on amd64 and arm64"},
		{static + ".absent", "amd64", pathVariable},
		{filepath.Join(filepath.Dir(static), "main.go"), "amd64", "not a program for linux/amd64"},
		{buildEmpty(t, "-ldflags=-I /lib/ld.so -buildmode=pie"), "amd64", "CGO_ENABLED=0"},
	} {
		t.Setenv(pathVariable, test.path)
		if _, err := For(t.Context(), test.arch); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s for %s: error %v, want one with %q", test.path, test.arch, err, test.want)
		}
	}
}
