package agents

import (
	"cmp"
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/toolserver/toolserver/client"
	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/protocol"
)

const (
	maxFileName = 255
	// maxAttached is how many of the latest files a message tells the model of.
	maxAttached = 100
)

// attach streams a file into the conversation's workspace.
func (s *service) attach(r *http.Request) (any, error) {
	ctx := r.Context()
	at, err := s.archive.locate(r, r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	name, content, err := uploadOf(r)
	if err != nil {
		return nil, err
	}
	l := s.roster.hold(at)
	defer s.roster.drop(l)
	if _, err := s.open(ctx, l); err != nil {
		return nil, err
	}
	c, err := s.archive.ensure(ctx, at, "")
	if err != nil {
		return nil, err
	}
	// A body can be sent only once, so a small call first makes sure of the sandbox.
	var ready *client.Session
	if _, err := s.sandboxOf(ctx, c).use(ctx, func(ctx context.Context, session *client.Session) error {
		ready = session
		_, err := session.Tools(ctx)
		return err
	}); err != nil {
		return nil, err
	}
	body := &countingReader{Reader: content}
	if err := ready.Upload(ctx, name, body); err != nil {
		if body.broke.Load() {
			return nil, httpjson.Errorf(http.StatusBadRequest, "the upload broke off, so nothing was saved")
		}
		return nil, err
	}

	file := protocol.Attachment{Name: name, Size: body.count.Load()}
	last, err := s.lastTurn(ctx, c)
	if err != nil {
		return nil, err
	}
	_, err = s.archive.change(ctx, c, func(c *conversation) {
		c.Attached = append(slices.DeleteFunc(c.Attached, func(old attached) bool { return old.Name == name }), attached{file, last.Number + 1})
		c.Attached, c.UpdatedAt = c.Attached[max(0, len(c.Attached)-maxAttached):], time.Now().UTC()
	})
	return file, err
}

// uploadOf finds the file in a request, and a plain name for it.
func uploadOf(r *http.Request) (name string, content io.Reader, err error) {
	name, content = r.URL.Query().Get("name"), r.Body
	if mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType == "multipart/form-data" {
		var sentName string
		if sentName, content, err = formFile(r); err != nil {
			return "", nil, err
		}
		name = cmp.Or(name, sentName)
	}
	name = name[strings.LastIndexAny(name, `/\`)+1:]
	if strings.Trim(name, ". ") == "" || len(name) > maxFileName || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return "", nil, httpjson.Errorf(http.StatusUnprocessableEntity,
			"the file needs a name of up to %d bytes, with no control characters: add ?name=NAME", maxFileName)
	}
	return name, content, nil
}

func formFile(r *http.Request) (string, io.Reader, error) {
	form, err := r.MultipartReader()
	for err == nil {
		part, partErr := form.NextRawPart()
		if err = partErr; err == nil && part.FormName() == "file" {
			return part.FileName(), part, nil
		}
	}
	if errors.Is(err, io.EOF) {
		return "", nil, httpjson.Invalid("file", "missing", "the form has no field of this name")
	}
	return "", nil, httpjson.Errorf(http.StatusBadRequest, "reading the form: %v", err)
}

// countingReader is read on the HTTP transport's goroutine.
type countingReader struct {
	io.Reader
	count atomic.Int64
	broke atomic.Bool
}

func (c *countingReader) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.count.Add(int64(n))
	if err != nil && err != io.EOF {
		c.broke.Store(true)
	}
	return n, err
}
