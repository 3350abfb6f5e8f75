package files

import (
	"bufio"
	"context"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"os"
	"strings"

	"github.com/toolserver/toolserver/internal/httpjson"
)

// formBytes is what a form may hold beside its file.
const formBytes = 1 << 20

func (ws *Workspace) upload(r *http.Request) (any, error) {
	destination := r.URL.Query().Get("path")
	mediaType, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	var err error
	switch isForm := mediaType == "multipart/form-data"; {
	case r.ContentLength-formBytes > ws.limits.UploadBytes:
		err = ws.tooLarge()
	case isForm:
		err = ws.saveForm(r.Context(), destination, multipart.NewReader(bufio.NewReaderSize(r.Body, blockBytes), parameters["boundary"]))
	case destination != "":
		err = refusal(destination, ws.save(r.Context(), destination, r.Body))
	default:
		err = httpjson.Invalid("file", "missing", "send a multipart form with this field, or the file itself with ?path=NAME")
	}
	return map[string]string{"message": "Upload Success!"}, err
}

func (ws *Workspace) tooLarge() error {
	return httpjson.Errorf(http.StatusRequestEntityTooLarge, "the upload is past limits.upload_bytes, which is %d", ws.limits.UploadBytes)
}

// saveForm saves each part of the field "file".
func (ws *Workspace) saveForm(ctx context.Context, destination string, form *multipart.Reader) error {
	intoFolder := ws.isFolder(destination)
	for saved := false; ; {
		part, err := form.NextRawPart()
		switch {
		case err == io.EOF && saved: //nolint:errorlint // A wrapped EOF means that the form broke off.
			return nil
		case err == io.EOF: //nolint:errorlint // As above.
			return httpjson.Invalid("file", "missing", "the form has no field of this name")
		case err != nil:
			return httpjson.Errorf(http.StatusBadRequest, "reading the form: %v", err)
		case part.FormName() != "file":
			continue
		case saved && !intoFolder:
			return httpjson.Errorf(http.StatusBadRequest, "path names one file, so only the form's first was saved; end it with / to name a folder")
		}
		name := destination
		if intoFolder {
			// Some Windows clients send the whole path.
			base := part.FileName()[strings.LastIndexByte(part.FileName(), '\\')+1:]
			if base == "" {
				return httpjson.Invalid("file", "missing", "the field has no file name; give it one, or add ?path=NAME")
			}
			name = strings.TrimSuffix(destination, "/") + "/" + base
		}
		if err := ws.save(ctx, name, part); err != nil {
			return refusal(name, err)
		}
		saved = true
	}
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

func (ws *Workspace) save(ctx context.Context, name string, content io.Reader) error {
	path, err := ws.resolveTarget(name)
	if err != nil {
		return err
	}
	draft, err := newDraft(path)
	if err != nil {
		return err
	}
	defer draft.discard()
	_, err = copyBlocks(ctx, draft, http.MaxBytesReader(nil, io.NopCloser(content), ws.limits.UploadBytes), blockBytes)
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return ws.tooLarge()
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the upload broke off, so nothing was saved")
	}
	if err != nil {
		return err
	}
	return draft.commit()
}
