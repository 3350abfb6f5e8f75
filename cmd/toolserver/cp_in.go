package main

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/toolserver/toolserver/client"
)

const (
	parallelUploads = 8
	// linesPerScript keeps a script of the longest paths within a command's limit.
	linesPerScript = 200
	// findTarget reads $target as the file routes do, where / is the workspace, and prints
	// where $name goes. As with cp, that is inside a folder that exists.
	findTarget = `case $target/ in "$PWD"/*) target=${target#"$PWD"};; esac
if [ -d "./$target" ]; then target=$target/; fi
case $target in */) target=$target$name;; esac
printf %s "./$target"`
)

func copyIn(cmd *cobra.Command, session *client.Session, source, target string) error {
	ctx := cmd.Context()
	if source == standardStream {
		return session.Upload(ctx, target, cmd.InOrStdin())
	}
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if !filepath.IsLocal("./" + target) {
		return fmt.Errorf("%q leads out of the workspace", target)
	}
	// "src/." has the name ".", and so fills the target itself.
	target, err = runScript(ctx, session, fmt.Sprintf("target=%s name=%s\n%s", quote(target), quote(nameOf(source)), findTarget))
	if err != nil {
		return err
	}
	if !info.IsDir() {
		if err := uploadFile(ctx, session, source, target); err != nil || !isExecutable(info) {
			return err
		}
		_, err = runScript(ctx, session, "chmod +x "+quote(target))
		return err
	}
	return copyFolderIn(cmd, session, source, target)
}

func nameOf(source string) string {
	if name := filepath.Base(source); name != ".." {
		return name
	}
	return "."
}

func isExecutable(info fs.FileInfo) bool { return info.Mode().IsRegular() && info.Mode()&0o100 != 0 }

// copyFolderIn uploads the files, and has the shell add what an upload cannot carry.
func copyFolderIn(cmd *cobra.Command, session *client.Session, source, target string) error {
	files, ctx := errgroup.WithContext(cmd.Context())
	files.SetLimit(parallelUploads)
	var script []string
	// The slash has the walk follow a source that is a link.
	err := filepath.Walk(source+"/", func(local string, info fs.FileInfo, err error) error {
		if err != nil || ctx.Err() != nil {
			return err
		}
		relative, err := filepath.Rel(source, local)
		remote := "./" + path.Join(target, relative)
		switch info.Mode().Type() {
		case 0:
			files.Go(func() error { return uploadFile(ctx, session, local, remote) })
			if isExecutable(info) {
				script = append(script, "chmod +x "+quote(remote))
			}
		case fs.ModeDir:
			script = append(script, fmt.Sprintf("[ -d %s ] || mkdir -p %[1]s", quote(remote)))
		case fs.ModeSymlink:
			var link string
			link, err = os.Readlink(local)
			script = append(script, "ln -sfn -- "+quote(link, remote))
		default:
			complain(cmd.ErrOrStderr(), fmt.Errorf("left out %q, which is no file, folder or link", local))
		}
		return err
	})
	if err := cmp.Or(files.Wait(), err, cmd.Context().Err()); err != nil {
		return err
	}
	for lines := range slices.Chunk(script, linesPerScript) {
		if _, err := runScript(cmd.Context(), session, strings.Join(lines, "\n")); err != nil {
			return err
		}
	}
	return nil
}

func uploadFile(ctx context.Context, session *client.Session, local, remote string) error {
	file, err := os.Open(local)
	if err != nil {
		return err
	}
	defer file.Close()
	return session.Upload(ctx, remote, file)
}

// runScript returns the output of a script that must succeed.
func runScript(ctx context.Context, session *client.Session, script string) (string, error) {
	result, err := session.Run(ctx, "set -e\n"+script)
	if err == nil && result.ExitCode != 0 {
		err = fmt.Errorf("in the session: %s", strings.TrimSpace(result.Stderr+result.Notice))
	}
	return result.Stdout, err
}
