package files

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// withLinks adds links that stay inside and links that leave, and returns the
// folder that those lead to.
func (f *fixture) withLinks() (outside string) {
	outside = f.dir + "-sibling"
	must(f.t, os.Mkdir(outside, 0o755))
	must(f.t, os.WriteFile(filepath.Join(outside, "a"), []byte("secret\n"), 0o644))
	f.put("d/a", "inside\n")
	for name, target := range map[string]string{
		"in": "d", "abs": f.path("d"), "d/up": "..", "out": outside, "above": "..",
		"dangling": filepath.Join(outside, "new"), "spin": "gone/../spin",
	} {
		must(f.t, os.Symlink(target, f.path(name)))
	}
	return outside
}

func TestWaysToNameAFile(t *testing.T) {
	f := newFixture(t)
	f.withLinks()
	for _, name := range []string{"d/a", "/d/a", "./d//a", f.path("d/a"), "in/a", "abs/a", "d/../d/a", "d/up/d/a"} {
		f.gives("read_from_file", on(name, nil), "    1: inside\n")
	}
}

func TestPathsThatLeaveAreRefused(t *testing.T) {
	f := newFixture(t)
	outside := f.withLinks()
	sibling := filepath.Base(outside)
	for _, name := range []string{"../" + sibling + "/a", "/../x", f.dir + "/../x", "d/../../x", "out/a", "out/new/x", "above/" + sibling + "/a", "dangling"} {
		f.refuses("read_from_file", on(name, nil), "out of the workspace")
		f.refuses("write_to_file", on(name, args{"content": "x"}), "out of the workspace")
		f.refuses("replace_in_file", on(name, args{"old_string": "secret", "new_string": "x"}), "out of the workspace")
		f.refuses("search_files", args{"path": name, "content": "secret"}, "out of the workspace")
	}
	f.gives("search_files", args{"content": "secret"}, "No matches.\n")
	f.refuses("read_from_file", on("a\x00b", nil), "NUL")
	f.refuses("read_from_file", on("spin", nil), "links")
	if entries, _ := os.ReadDir(outside); len(entries) != 1 {
		t.Errorf("the folder outside holds %v", entries)
	}
}

func TestAWorkspaceBehindALink(t *testing.T) {
	f := newFixture(t)
	f.put("a", "x\n")
	link := filepath.Join(t.TempDir(), "workspace")
	must(t, os.Symlink(f.dir, link))
	f.settings.WorkDirectory = link
	f.gives("read_from_file", on(link+"/a", nil), "    1: x\n")
	f.gives("search_files", args{"name": "a"}, "a\n")
}

// escapes reports whether name resolves to a place outside, or one behind a link.
func (f *fixture) escapes(name string) bool {
	path, err := f.resolve(name)
	if err != nil {
		return false
	}
	root, _ := filepath.EvalSymlinks(f.dir)
	for ; strings.HasPrefix(path, root+"/"); path = filepath.Dir(path) {
		if _, err := os.Readlink(path); err == nil {
			return true
		}
	}
	return path != root
}

func TestNoPathEscapes(t *testing.T) {
	f := newFixture(t)
	steps := []string{"", ".", "..", "a", "d", "up", "in", "abs", "out", "above", "dangling", "spin", "new", f.dir, filepath.Base(f.withLinks())}
	rapid.Check(t, func(t *rapid.T) {
		if name := strings.Join(rapid.SliceOfN(rapid.SampledFrom(steps), 0, 6).Draw(t, "steps"), "/"); f.escapes(name) {
			t.Fatalf("%q escapes", name)
		}
	})
}

func FuzzResolve(f *testing.F) {
	workspace := newFixture(f)
	workspace.withLinks()
	for _, seed := range []string{"d/up/in/a", "/../out/a", "above/x", "dangling/../spin", "abs//./a/"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if workspace.escapes(name) {
			t.Fatalf("%q escapes", name)
		}
	})
}
