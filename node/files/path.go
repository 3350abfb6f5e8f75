package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"unicode"
)

const (
	maxPathBytes = 4096
	maxLinkHops  = 40
)

var (
	errOutside = errors.New("the path leads out of the workspace")
	errBadPath = errors.New("not a usable path")
	errNotFile = errors.New("not a regular file")
)

// root is the workspace's folder, with no link in it.
func (ws *Workspace) root() (string, error) {
	return followLinks(filepath.Clean(ws.settings.WorkDirectory), maxLinkHops)
}

// resolve turns a caller's path into an absolute one with no link in it. The
// file need not exist. os.Root would not do: it refuses every absolute link,
// also one that stays inside.
func (ws *Workspace) resolve(name string) (string, error) {
	if len(name) > maxPathBytes || strings.ContainsRune(name, 0) {
		return "", fmt.Errorf("%w: it has a NUL or more than %d bytes", errBadPath, maxPathBytes)
	}
	root, err := ws.root()
	if err != nil {
		return "", err
	}
	if rest, ok := strings.CutPrefix(name+"/", filepath.Clean(ws.settings.WorkDirectory)+"/"); ok {
		name = rest
	}
	path := filepath.Join(root, name)
	if !within(root, path) {
		return "", errOutside
	}
	if path, err = followLinks(path, maxLinkHops); err != nil {
		return "", err
	}
	if !within(root, path) {
		return "", fmt.Errorf("%w, through a link", errOutside)
	}
	return path, nil
}

func within(root, path string) bool {
	relative, err := filepath.Rel(root, path)
	return err == nil && filepath.IsLocal(relative)
}

// followLinks is filepath.EvalSymlinks for a path whose end may be missing.
func followLinks(path string, hops int) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return resolved, err
	}
	folder, err := followLinks(filepath.Dir(path), hops)
	if err != nil {
		return "", err
	}
	path = filepath.Join(folder, filepath.Base(path))
	target, _ := os.Readlink(path)
	switch {
	case target == "":
		return path, nil
	case hops == 0:
		return "", syscall.ELOOP
	case !filepath.IsAbs(target):
		target = filepath.Join(folder, target)
	}
	return followLinks(target, hops-1)
}

// resolveTarget is resolve for a file that is about to be written.
func (ws *Workspace) resolveTarget(name string) (string, error) {
	if last := name[strings.LastIndexByte(name, '/')+1:]; last == "" || last == "." || last == ".." {
		return "", fmt.Errorf("%w: it needs a file's name at its end", errBadPath)
	}
	return ws.resolve(name)
}

// statRegular returns what is known of path, which must be a regular file.
func statRegular(path string) (fs.FileInfo, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	kind := "a device"
	switch info.Mode().Type() {
	case 0:
		return info, nil
	case fs.ModeDir:
		kind = "a folder"
	case fs.ModeNamedPipe:
		kind = "a named pipe"
	case fs.ModeSocket:
		kind = "a socket"
	}
	return nil, fmt.Errorf("it is %s, %w", kind, errNotFile)
}

// openRegular opens a regular file. It looks first, because merely opening a
// pipe would wake whoever waits to write to it.
func openRegular(path string) (*os.File, fs.FileInfo, error) {
	if _, err := statRegular(path); err != nil {
		return nil, nil, err
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return file, info, nil
}

// about names the caller's path in err, in place of the system's.
func about(name string, err error) error {
	if err == nil {
		return nil
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	return fmt.Errorf("%.200q: %w", name, err)
}

// printable keeps a file's name on one line.
func printable(name string) string {
	if strings.ContainsFunc(name, func(r rune) bool { return unicode.IsControl(r) || r == unicode.ReplacementChar }) {
		return strconv.Quote(name)
	}
	return name
}
