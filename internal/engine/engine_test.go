package engine

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// listen returns the address of a socket that answers pings as Debian 12's engine does.
func listen(t *testing.T) string {
	t.Helper()
	// t.TempDir's paths can be too long for a socket.
	dir, err := os.MkdirTemp("", "engine")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	listener, err := net.Listen("unix", filepath.Join(dir, "s"))
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Api-Version", "1.41")
	})}
	go server.Serve(listener)
	t.Cleanup(func() { server.Close() })
	return "unix://" + listener.Addr().String()
}

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)); err != nil {
		t.Fatal(err)
	}
}

func TestConnect(t *testing.T) {
	named, ofContext, fallback := listen(t), listen(t), listen(t)
	dir := t.TempDir()
	absent, stale := "unix://"+dir+"/absent", "unix://"+dir+"/stale"
	write(t, dir+"/stale", "")
	for name, host := range map[string]string{"desktop": ofContext, "stopped": absent} {
		write(t, fmt.Sprintf("%s/contexts/meta/%x/meta.json", dir, sha256.Sum256([]byte(name))),
			fmt.Sprintf(`{"Endpoints":{"docker":{"Host":%q}}}`, host))
	}

	for _, test := range []struct {
		name, host, context, current string
		fallbacks                    []string
		want, wantError              string
	}{
		{name: "DOCKER_HOST comes first", host: named, context: "desktop", want: named},
		{name: "then DOCKER_CONTEXT", context: "desktop", current: "stopped", want: ofContext},
		{name: "then the current context", current: "desktop", want: ofContext},
		{name: "then the first socket that answers", current: "default", fallbacks: []string{absent, stale}, want: fallback},
		{name: "a named engine is not swapped", host: absent, wantError: "unset DOCKER_HOST"},
		{name: "nor is a context's", current: "stopped", wantError: "docker context use default"},
		{name: "an unknown context", context: "typo", wantError: `"typo" does not exist`},
		{name: "ssh", host: "ssh://builder", wantError: "ssh -NL"},
	} {
		t.Run(test.name, func(t *testing.T) {
			choose(t, dir, test.host, test.context)
			write(t, dir+"/config.json", fmt.Sprintf(`{"currentContext":%q}`, test.current))
			cli, err := connect(t.Context(), append(test.fallbacks, fallback)...)
			if test.wantError != "" {
				if err == nil || !strings.Contains(err.Error(), test.wantError) {
					t.Fatalf("error %v, want one with %q", err, test.wantError)
				}
				return
			}
			if err != nil {
				t.Fatal(err)
			}
			defer cli.Close()
			if cli.DaemonHost() != test.want || cli.ClientVersion() != "1.41" {
				t.Errorf("got %s at version %s, want %s at 1.41", cli.DaemonHost(), cli.ClientVersion(), test.want)
			}
		})
	}

	choose(t, t.TempDir(), "", "")
	for host, want := range map[string]string{absent: "no Docker engine was found", stale: "no Docker engine answers at " + stale} {
		if _, err := connect(t.Context(), absent, host); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error %v, want one with %q", err, want)
		}
	}
}

func choose(t *testing.T, configDir, host, context string) {
	t.Setenv("DOCKER_CONFIG", configDir)
	t.Setenv("DOCKER_HOST", host)
	t.Setenv("DOCKER_CONTEXT", context)
	t.Setenv("DOCKER_CERT_PATH", "")
	t.Setenv("DOCKER_API_VERSION", "")
}

func TestARefusedSocketNamesTheGroup(t *testing.T) {
	err := explain("unix:///s", fmt.Errorf("dial: %w", fs.ErrPermission), "start it")
	if !strings.Contains(err.Error(), "usermod -aG docker") {
		t.Errorf("error %q does not say how to get permission", err)
	}
}
