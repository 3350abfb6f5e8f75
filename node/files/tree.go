package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/toolserver/toolserver/protocol"
)

const (
	// maxDepth keeps a tree within the nesting that JSON parsers take.
	maxDepth = 100
	// maxStructureEntries bounds /get_workspace_structure.
	maxStructureEntries = 50_000
	indent              = "    "
	// cutLineBytes is at least the length of the line that ends a cut folder.
	cutLineBytes = 32
)

// entry is a file or a folder in a tree.
type entry struct {
	fs.DirEntry
	// path is relative to the workspace.
	path     string
	depth    int
	children []*entry
	// omitted counts what the folder holds beside children.
	omitted int
	// opened says that the folder was read.
	opened bool
}

// lister reads a tree within a budget.
type lister struct {
	root      string
	ignored   patterns
	perFolder int
	budget    int
	cost      func(*entry) int
}

// list goes level by level, so that one deep folder cannot crowd out the rest.
func (l *lister) list(ctx context.Context) (*entry, error) {
	top := &entry{}
	for queue := []*entry{top}; len(queue) > 0 && l.budget > 0; queue = queue[1:] {
		folder := queue[0]
		err := l.open(ctx, folder)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if folder.opened = err == nil || errors.Is(err, fs.ErrNotExist); !folder.opened && folder == top {
			return nil, err
		}
		for i, child := range folder.children {
			if l.budget -= l.cost(child); l.budget < 0 {
				folder.keep(i)
				break
			}
			if child.IsDir() && child.depth < maxDepth {
				queue = append(queue, child)
			}
		}
	}
	return top, nil
}

// open finds a folder's first entries by name, without holding all the others.
func (l *lister) open(ctx context.Context, folder *entry) error {
	dir, err := os.OpenFile(filepath.Join(l.root, folder.path), os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	for err == nil && ctx.Err() == nil {
		var batch []fs.DirEntry
		batch, err = dir.ReadDir(max(l.perFolder, 1024))
		for _, found := range batch {
			if path := filepath.Join(folder.path, found.Name()); !l.ignored.hide(l.root, path) {
				folder.children = append(folder.children, &entry{DirEntry: found, path: path, depth: folder.depth + 1})
			}
		}
		slices.SortFunc(folder.children, func(a, b *entry) int { return strings.Compare(a.Name(), b.Name()) })
		folder.keep(min(l.perFolder, len(folder.children)))
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (e *entry) keep(n int) {
	e.omitted += len(e.children) - n
	e.children = slices.Clone(e.children[:n])
}

type treeArgs struct {
	ReturnRoot bool `json:"return_root,omitempty" jsonschema:"Start with the workspace's full path."`
}

func (ws *Workspace) printTree(ctx context.Context, args treeArgs) (any, error) {
	root, err := ws.root()
	if err != nil {
		return nil, err
	}
	l := lister{
		root: root, ignored: compilePatterns(ws.settings.IgnoredList...),
		perFolder: ws.settings.MaxEntryNumsForLevel, budget: ws.pageBytes(), cost: printedBytes,
	}
	top, err := l.list(ctx)
	if err != nil {
		return nil, err
	}
	var out strings.Builder
	if args.ReturnRoot {
		fmt.Fprintf(&out, "Global Root Work Directory: %s\n", ws.settings.WorkDirectory)
	}
	out.WriteString("- /\n")
	if cut := top.print(&out); cut {
		out.WriteString("[Some entries are not shown. search_files, or ls in the shell, finds them.]\n")
	}
	return out.String(), nil
}

func (e *entry) line() string {
	line := strings.Repeat(indent, e.depth) + "- " + printable(e.Name())
	if e.IsDir() {
		line += "/"
	}
	return line + "\n"
}

func printedBytes(e *entry) int {
	if e.IsDir() {
		return len(e.line()) + len(indent)*(e.depth+1) + cutLineBytes
	}
	return len(e.line())
}

// print writes what a folder holds, and reports whether any of it was cut.
func (e *entry) print(out *strings.Builder) (cut bool) {
	for _, child := range e.children {
		out.WriteString(child.line())
		if child.IsDir() && child.print(out) {
			cut = true
		}
	}
	switch margin := strings.Repeat(indent, e.depth+1); {
	case !e.opened:
		fmt.Fprintf(out, "%s… not listed\n", margin)
	case e.omitted > 0:
		fmt.Fprintf(out, "%s… and %d more\n", margin, e.omitted)
	default:
		return cut
	}
	return true
}

func (ws *Workspace) structure(r *http.Request) (any, error) {
	root, err := ws.root()
	if err != nil {
		return nil, err
	}
	l := lister{root: root, perFolder: maxStructureEntries / 5, budget: maxStructureEntries, cost: func(*entry) int { return 1 }}
	top, err := l.list(r.Context())
	if err != nil {
		return nil, err
	}
	return top.folderTree(filepath.Base(ws.settings.WorkDirectory)), nil
}

func (e *entry) folderTree(name string) protocol.FileTree {
	tree := protocol.FileTree{Name: name, Type: "directory", Children: []protocol.FileTree{}, Truncated: !e.opened || e.omitted > 0}
	for _, child := range e.children {
		if child.IsDir() {
			tree.Children = append(tree.Children, child.folderTree(child.Name()))
			continue
		}
		file := protocol.FileTree{Name: child.Name(), Type: "file"}
		if info, err := child.Info(); err == nil && info.Mode().IsRegular() {
			file.Size = info.Size()
		}
		tree.Children = append(tree.Children, file)
	}
	return tree
}
