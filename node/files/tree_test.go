package files

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestTree(t *testing.T) {
	f := newFixture(t)
	f.gives("print_filesys_struture", nil, "- /\n")
	for _, name := range []string{"b.txt", "src/a.py", "src/deep/c.py", "src/node_modules/x.js", ".git/HEAD", "two\nlines"} {
		f.put(name, "")
	}
	must(t, os.Symlink(".", f.path("loop")))
	f.gives("print_filesys_struture", args{"return_root": true}, "Global Root Work Directory: "+f.dir+`/
- /
    - b.txt
    - loop
    - src/
        - a.py
        - deep/
            - c.py
    - "two\nlines"
`)
	f.gives("read_from_file", on(".git/HEAD", nil), "")
}

func TestTreeCutsALevel(t *testing.T) {
	f := newFixture(t)
	for i := range 1100 {
		f.put(fmt.Sprintf("many/%04d", i), "")
	}
	f.settings.MaxEntryNumsForLevel = 2
	contains(t, f.text("print_filesys_struture", nil), "    - many/\n        - 0000\n        - 0001\n        … and 1098 more\n[Some entries")
}

func TestALargeTreeKeepsItsTop(t *testing.T) {
	f := newFixture(t)
	f.limits.OutputBytes = 1024
	for i := range 100 {
		f.put(fmt.Sprintf("a/%d/%d/file", i/10, i%10), "")
	}
	f.put("z.txt", "")
	contains(t, f.text("print_filesys_struture", nil), "\n    - z.txt\n", "not listed")
}

func TestPatternsAreFnmatchs(t *testing.T) {
	for _, c := range []struct {
		pattern, name string
		want          bool
	}{
		{"*/.git/*", "/w/a/.git/refs/x", true},
		{"*/python*/site-packages/*", "/w/lib/python3.12/site-packages/x", true},
		{"*.py", "a.pyc", false},
		{"a?b", "a/b", true},
		{"build/", "build", true},
		{"[!a-c]x", "dx", true},
		{"[!a-c]x", "bx", false},
		{"[^a]", "^", true},
		{"[]a]", "]", true},
		{"[a-]", "-", true},
		{"[é-ñ]", "í", true},
		{"a[", "a[", true},
		{"[!", "[!", true},
		{`a\*`, `a\b`, true},
	} {
		if got := compilePatterns(c.pattern).match(c.name); got != c.want {
			t.Errorf("%q on %q is %v", c.pattern, c.name, got)
		}
	}
}

func TestSearch(t *testing.T) {
	f := newFixture(t)
	f.put("main.py", "import os\nprint(Total)\n")
	f.put("src/util.py", "total = f(1)\n")
	f.put("src/README.md", "total\n")
	f.put("node_modules/x/hidden.py", "total unique\n")
	f.put("blob", "\x00total")
	must(t, syscall.Mkfifo(f.path("pipe"), 0o644))
	for _, c := range []struct {
		args args
		want string
	}{
		{args{"name": "*.py"}, "main.py\nsrc/util.py\n"},
		{args{"name": "**/*.py"}, "main.py\nsrc/util.py\n"},
		{args{"name": "./src/*.py"}, "src/util.py\n"},
		{args{"name": "readme", "ignore_case": true}, "src/README.md\n"},
		{args{"name": "sr?"}, "src/\n"},
		{args{"content": "total"}, "src/README.md:1: total\nsrc/util.py:1: total = f(1)\n"},
		{args{"content": "f(1)"}, "src/util.py:1: total = f(1)\n"},
		{args{"content": "(TOTAL", "ignore_case": true, "name": "*.py"}, "main.py:2: print(Total)\n"},
		{args{"content": `^\w+$`, "regex": true, "path": "/src"}, "src/README.md:1: total\n"},
		{args{"content": "os", "path": "main.py"}, "main.py:1: import os\n"},
		{args{"content": "unique", "path": "node_modules"}, "node_modules/x/hidden.py:1: total unique\n"},
		{args{"content": "unique"}, "No matches.\n[Ignored entries, such as \"node_modules\", are searched only when path names them.]\n"},
	} {
		f.gives("search_files", c.args, c.want)
	}
	f.settings.IgnoredList = []string{"*/node_modules/*"}
	f.gives("search_files", args{"name": "hidden", "path": "node_modules"}, "node_modules/x/hidden.py\n")
	f.refuses("search_files", nil, "give name")
	f.refuses("search_files", args{"content": "(", "regex": true}, "missing closing )")
	f.refuses("search_files", args{"content": "a\nb"}, "line break")
	f.refuses("search_files", args{"name": "*", "path": "gone"}, "no such file")
}

func TestSearchSaysWhatItLeftOut(t *testing.T) {
	f := newFixture(t)
	f.put("many", numberedLines(20_000))
	contains(t, f.text("search_files", args{"content": "line"}), "many:1: line 1\n", "more matches")
	f.put("wide", strings.Repeat("é", 200_000)+"needle"+strings.Repeat("é", 1000))
	contains(t, f.text("search_files", args{"content": "needle"}), "wide:1: …é", "éneedleé", "é…\n")
	f.put("wide", strings.Repeat("a", maxWholeBytes+1))
	contains(t, f.text("search_files", args{"content": "needle"}), `Not all could be searched: "wide"`)
}
