package console

import (
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func get(path, etag string) *httptest.ResponseRecorder {
	request, reply := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
	request.Header.Set("If-None-Match", etag)
	Handler().ServeHTTP(reply, request)
	return reply
}

func TestFilesAreServedUnderThePolicy(t *testing.T) {
	for path, mediaType := range map[string]string{
		"/": "text/html", "/console/main.js": "text/javascript", "/console/style/base.css": "text/css", "/console/icon.svg": "image/svg+xml",
	} {
		reply := get(path, "")
		if got := reply.Header().Get("Content-Type"); reply.Code != http.StatusOK || !strings.HasPrefix(got, mediaType) {
			t.Errorf("%s: %d %s, want %s", path, reply.Code, got, mediaType)
		}
		if got := reply.Header().Get("Content-Security-Policy"); !strings.HasPrefix(got, "default-src 'none'") || strings.Contains(got, "unsafe") {
			t.Errorf("%s has the policy %q", path, got)
		}
		if again := get(path, reply.Header().Get("ETag")); again.Code != http.StatusNotModified {
			t.Errorf("%s with its ETag: %d", path, again.Code)
		}
	}
	for path, status := range map[string]int{"/console/": 302, "/console/lib/": 404, "/console/lib": 404, "/console/%2e%2e/console.go": 404} {
		if got := get(path, "").Code; got != status {
			t.Errorf("%s: %d, want %d", path, got, status)
		}
	}
}

// TestScripts runs the tests of the modules that need no browser.
func TestScripts(t *testing.T) {
	tests, _ := filepath.Glob("*.test.js")
	if output, err := exec.Command("node", append([]string{"--test"}, tests...)...).CombinedOutput(); err != nil || len(tests) == 0 {
		t.Fatalf("node --test %v: %v\n%s", tests, err, output)
	}
}
