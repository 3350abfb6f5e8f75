package files

import (
	"errors"
	"io"
	"mime"
	"net/http"
	"os"
	"strings"

	"github.com/toolserver/toolserver/internal/httpjson"
)

// formBytes is what a request's length may hold beside its file.
const formBytes = 1 << 20

func (ws *Workspace) upload(r *http.Request) (any, error) {
	destination := r.URL.Query().Get("path")
	mediaType, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	var err error
	switch {
	case r.ContentLength-formBytes > ws.limits.UploadBytes:
		err = tooLarge(ws.limits.UploadBytes)
	case mediaType == "multipart/form-data":
		err = ws.saveForm(destination, r.Body, parameters["boundary"])
	case destination != "":
		err = ws.save(destination, func(file io.Writer) error {
			_, err := copyBlocks(r.Context(), file, r.Body, blockBytes)
			return err
		})
	default:
		err = httpjson.Invalid("file", "missing", "send a multipart form with this field, or the file itself with ?path=NAME")
	}
	return map[string]string{"message": "Upload Success!"}, err
}

// saveForm saves each part of the field "file".
func (ws *Workspace) saveForm(destination string, body io.Reader, boundary string) error {
	intoFolder := ws.isFolder(destination)
	parts, err := newForm(body, boundary)
	saved := false
	for err == nil {
		var part map[string]string
		if part, err = parts.next(); part["name"] != "file" {
			continue
		}
		name := destination
		// Some clients send the file's whole path, Windows's too.
		switch base := part["filename"][strings.LastIndexAny(part["filename"], `/\`)+1:]; {
		case intoFolder && base == "":
			return httpjson.Invalid("file", "missing", "the field has no file name; give it one, or add ?path=NAME")
		case intoFolder:
			name = destination + "/" + base
		case saved:
			return httpjson.Errorf(http.StatusBadRequest, "path names one file, so only the form's first was saved; end it with / to name a folder")
		}
		if err := ws.save(name, parts.copyPart); err != nil {
			return err
		}
		saved = true
	}
	switch {
	case !errors.Is(err, io.EOF):
		return httpjson.Errorf(http.StatusBadRequest, "reading the form: %v", err)
	case !saved:
		return httpjson.Invalid("file", "missing", "the form has no field of this name")
	}
	return nil
}

func (ws *Workspace) isFolder(name string) bool {
	if name == "" || strings.HasSuffix(name, "/") {
		return true
	}
	path, err := ws.resolve(name)
	if err != nil {
		return false
	}
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// save makes a file of what fill writes, unless that fails.
func (ws *Workspace) save(name string, fill func(io.Writer) error) (err error) {
	defer func() { err = refusal(name, err) }()
	path, err := ws.resolveTarget(name)
	if err != nil {
		return err
	}
	draft, err := newDraft(path)
	if err != nil {
		return err
	}
	defer draft.discard()
	if err := fill(&limitedWriter{to: draft, limit: ws.limits.UploadBytes}); err != nil {
		return err
	}
	return draft.commit()
}

type limitedWriter struct {
	to             io.Writer
	limit, written int64
}

func (w *limitedWriter) Write(block []byte) (int, error) {
	if w.written += int64(len(block)); w.written > w.limit {
		return 0, tooLarge(w.limit)
	}
	return w.to.Write(block)
}

func tooLarge(limit int64) error {
	return httpjson.Errorf(http.StatusRequestEntityTooLarge, "the upload is past limits.upload_bytes, which is %d", limit)
}
