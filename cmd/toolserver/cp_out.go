package main

import (
	"archive/zip"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/toolserver/toolserver/client"
	"github.com/toolserver/toolserver/internal/unzip"
)

// copyOut takes every local name from the user's arguments, and none from the sandbox.
func copyOut(cmd *cobra.Command, session *client.Session, source, target string, limit int64) (err error) {
	defer func() {
		if errors.Is(err, unzip.ErrTooLarge) {
			err = fmt.Errorf("%q holds more than --max-size, which is %d bytes", source, limit)
		}
	}()
	name := path.Base(path.Clean("/" + source))
	if name == "/" {
		name = "workspace"
	}
	if info, err := os.Stat(target); target != standardStream && (err == nil && info.IsDir() || strings.HasSuffix(target, "/")) {
		target = filepath.Join(target, name)
	}
	if _, err := os.Stat(filepath.Dir(target)); err != nil {
		return err
	}

	content, err := session.Download(cmd.Context(), cmp.Or(source, "."))
	// The route refuses all that is not a regular file in one way.
	if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.Status == http.StatusBadRequest && target != standardStream {
		return copyFolderOut(cmd, session, source, target, limit)
	} else if err != nil {
		return err
	}
	defer content.Close()
	if target == standardStream {
		return copyAtMost(cmd.OutOrStdout(), content, limit)
	}
	return saveFile(target, content, limit)
}

func copyAtMost(to io.Writer, from io.Reader, limit int64) error {
	copied, err := io.Copy(to, io.LimitReader(from, limit+1))
	if copied > limit {
		return unzip.ErrTooLarge
	}
	return err
}

// saveFile leaves a file as it was unless the copy is whole.
func saveFile(target string, content io.Reader, limit int64) error {
	if info, err := os.Stat(target); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file; - writes to standard output", target)
	}
	draft, err := renameio.NewPendingFile(target, renameio.WithTempDir(filepath.Dir(target)), renameio.WithPermissions(0o666), renameio.WithExistingPermissions())
	if err != nil {
		return err
	}
	defer func() { _ = draft.Cleanup() }()
	if err := copyAtMost(draft, content, limit); err != nil {
		return err
	}
	return draft.CloseAtomicallyReplace()
}

func copyFolderOut(cmd *cobra.Command, session *client.Session, source, target string, limit int64) error {
	content, err := session.DownloadFolder(cmd.Context(), source)
	if err != nil {
		return err
	}
	defer content.Close()
	// Merging would let the sandbox replace any file there, such as .env or a git hook.
	if _, err := os.Lstat(target); err == nil {
		return fmt.Errorf("%s exists, and a folder is never copied over anything: name a new one", target)
	}
	packed, err := os.CreateTemp(filepath.Dir(target), ".toolserver-")
	if err != nil {
		return err
	}
	defer packed.Close()
	if err := cmp.Or(os.Remove(packed.Name()), copyAtMost(packed, content, limit)); err != nil {
		return err
	}
	size, err := packed.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	archive, err := zip.NewReader(packed, size)
	if err != nil {
		return err
	}
	leftOut, err := unzip.Into(target, archive, limit)
	for _, name := range leftOut {
		complain(cmd.ErrOrStderr(), fmt.Errorf("left out %q, which leads out of the folder", name))
	}
	return err
}
