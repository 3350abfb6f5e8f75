package files

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/toolserver/toolserver/node/tool/tooltest"
)

// BenchmarkUpload sets a form beside the bare body, which needs no scanning.
func BenchmarkUpload(b *testing.B) {
	const size = 64 << 20
	noise := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	const boundary = "0123456789abcdef0123456789abcdef"
	const opening = "--" + boundary + "\r\nContent-Disposition: form-data; name=file; filename=f\r\n\r\n"
	for _, c := range []struct {
		name, contentType, before, after string
		content                          []byte
	}{
		{"bare", "", "", "", noise},
		{"form of noise", "multipart/form-data; boundary=" + boundary, opening, "\r\n--" + boundary + "--\r\n", noise},
		{"form of zeros", "multipart/form-data; boundary=" + boundary, opening, "\r\n--" + boundary + "--\r\n", make([]byte, size)},
		{"form of CRLF text", "multipart/form-data; boundary=" + boundary, opening, "\r\n--" + boundary + "--\r\n", bytes.Repeat([]byte("2026-01-01,a row of data,12.50\r\n"), size/32)},
	} {
		b.Run(c.name, func(b *testing.B) {
			ws := New(tooltest.Host(b))
			b.SetBytes(size)
			for b.Loop() {
				request := httptest.NewRequestWithContext(b.Context(), http.MethodPost, "/upload_file?path=f",
					io.MultiReader(strings.NewReader(c.before), bytes.NewReader(c.content), strings.NewReader(c.after)))
				request.Header.Set("Content-Type", c.contentType)
				if _, err := ws.upload(request); err != nil {
					b.Fatal(err)
				}
				if err := os.Remove(filepath.Join(ws.settings.WorkDirectory, "f")); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
