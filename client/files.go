package client

import (
	"bytes"
	"context"
	"io"
	"mime/multipart"
	"net/http"
	"net/url"
	"path"

	"github.com/toolserver/toolserver/protocol"
)

// Upload streams content to a path in the workspace. The file appears whole or not at all.
func (s *Session) Upload(ctx context.Context, filePath string, content io.Reader) error {
	var frame bytes.Buffer
	form := multipart.NewWriter(&frame)
	if _, err := form.CreateFormFile("file", path.Base(filePath)); err != nil {
		return err
	}
	head := bytes.Clone(frame.Next(frame.Len()))
	if err := form.Close(); err != nil {
		return err
	}
	header := http.Header{"Content-Type": {form.FormDataContentType()}}
	resp, err := s.client.Do(ctx, http.MethodPost, s.path("/upload_file?path="+url.QueryEscape(filePath)), header,
		io.MultiReader(bytes.NewReader(head), content, &frame))
	if _, err := expect(http.StatusOK, resp, err); err != nil {
		return err
	}
	_, err = readReply(resp)
	return err
}

// Download streams a file of the workspace. The caller closes it.
func (s *Session) Download(ctx context.Context, filePath string) (io.ReadCloser, error) {
	resp, err := s.client.send(ctx, http.MethodPost, s.path("/download_file"), nil, map[string]string{"file_path": filePath})
	return expect(http.StatusOK, resp, err)
}

// DownloadWorkspace streams the workspace as a zip archive. The caller closes it.
func (s *Session) DownloadWorkspace(ctx context.Context) (io.ReadCloser, error) {
	resp, err := s.client.send(ctx, http.MethodPost, s.path("/download_workspace"), nil, nil)
	return expect(http.StatusOK, resp, err)
}

// Files returns the workspace's tree.
func (s *Session) Files(ctx context.Context) (protocol.FileTree, error) {
	return exchange[protocol.FileTree](ctx, s.client, http.MethodPost, s.path("/get_workspace_structure"), nil)
}
