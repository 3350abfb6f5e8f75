package client

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestALargeFileIsSentWithItsLengthEvenAsItGrows(t *testing.T) {
	path, content := filepath.Join(t.TempDir(), "log"), strings.Repeat("line\n", 1<<20)
	if err := os.WriteFile(path, []byte("skip"+content), 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	file.Seek(4, io.SeekStart)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		file.WriteString("more")
		if body, _ := io.ReadAll(r.Body); r.ContentLength != int64(len(content)) || string(body) != content {
			t.Errorf("got %d bytes, announced as %d", len(body), r.ContentLength)
		}
	}))
	defer server.Close()
	if err := New(server.URL, "").Session("id").Upload(t.Context(), "log", file); err != nil {
		t.Fatal(err)
	}
}
