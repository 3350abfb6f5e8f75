package files

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
)

const (
	// excerptBytes is how much of a matching line shows.
	excerptBytes    = 300
	maxPatternBytes = 4096
)

var errPageFull = errors.New("the page is full")

type searchArgs struct {
	Name       string `json:"name,omitempty" jsonschema:"A pattern for the file's name or path, such as *.py or src/*.test.js. With no wildcard, any part of the name."`
	Content    string `json:"content,omitempty" jsonschema:"Text that a line must hold."`
	Regex      bool   `json:"regex,omitempty" jsonschema:"Take content as a regular expression (RE2)."`
	IgnoreCase bool   `json:"ignore_case,omitempty" jsonschema:"Match in any letter case."`
	Path       string `json:"path,omitempty" jsonschema:"The folder or file to search; the whole workspace by default."`
}

// searcher is one search under way.
type searcher struct {
	root     string
	ignored  patterns
	names    patterns
	foldCase bool
	// find returns where a line matches, or -1. It is nil in a search by name alone.
	find   func(line []byte) int
	buffer []byte
	out    strings.Builder
	room   int
	// hidden and unread are the first entry passed over for each reason.
	hidden, unread string
}

func (ws *Workspace) search(ctx context.Context, args searchArgs) (any, error) {
	s, err := newSearcher(args)
	if err != nil {
		return nil, err
	}
	start, err := ws.resolve(args.Path)
	if err != nil {
		return nil, about(args.Path, err)
	}
	if s.root, err = ws.root(); err != nil {
		return nil, err
	}
	s.room, s.ignored = ws.pageBytes(), compilePatterns(ws.settings.IgnoredList...)
	if s.ignored.match(start + "/") {
		s.ignored = nil // Whoever names a folder of ignored files wants to see them.
	}
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	err = filepath.WalkDir(start, func(path string, found fs.DirEntry, err error) error {
		if path == start && err != nil {
			return err
		}
		return s.visit(ctx, path, found, err, path == start)
	})
	report, err := s.report(err)
	return report, about(args.Path, err)
}

func newSearcher(args searchArgs) (*searcher, error) {
	switch {
	case args.Name == "" && args.Content == "":
		return nil, errors.New("give name, content or both; a name of * lists every file")
	case max(len(args.Name), len(args.Content)) > maxPatternBytes:
		return nil, fmt.Errorf("name and content can have at most %d bytes each", maxPatternBytes)
	case strings.Contains(args.Content, "\n"):
		return nil, errors.New("content is looked for in one line at a time, so it cannot hold a line break")
	}
	s := &searcher{foldCase: args.IgnoreCase}
	name := s.fold(strings.TrimPrefix(strings.TrimPrefix(args.Name, "./"), "/"))
	if !strings.ContainsAny(name, "*?[/") {
		s.names = compilePatterns("*" + name + "*")
	} else {
		s.names = compilePatterns(name, strings.ReplaceAll(name, "**/", ""))
	}
	var err error
	if args.Content != "" {
		s.find, err = newFinder(args)
	}
	return s, err
}

func newFinder(args searchArgs) (func([]byte) int, error) {
	expression := args.Content
	if !args.Regex && !args.IgnoreCase {
		literal := []byte(args.Content)
		return func(line []byte) int { return bytes.Index(line, literal) }, nil
	}
	if !args.Regex {
		expression = regexp.QuoteMeta(expression)
	}
	if args.IgnoreCase {
		expression = "(?i)" + expression
	}
	compiled, err := regexp.Compile(expression)
	if err != nil {
		return nil, fmt.Errorf("content: %w", err)
	}
	return func(line []byte) int {
		if match := compiled.FindIndex(line); match != nil {
			return match[0]
		}
		return -1
	}, nil
}

func (s *searcher) fold(name string) string {
	if s.foldCase {
		return strings.ToLower(name)
	}
	return name
}

func (s *searcher) visit(ctx context.Context, path string, found fs.DirEntry, err error, isStart bool) error {
	relative := strings.TrimPrefix(path[len(s.root):], "/")
	switch {
	case err != nil || isStart && found.IsDir():
	case !isStart && s.ignored.hide(s.root, relative):
		if s.hidden == "" {
			s.hidden = relative
		}
		if found.IsDir() {
			return fs.SkipDir
		}
	case !s.names.match(s.fold(found.Name()), s.fold(relative)):
	case s.find == nil && found.IsDir():
		err = s.add(printable(relative) + "/\n")
	case s.find == nil:
		err = s.add(printable(relative) + "\n")
	case found.Type().IsRegular():
		err = s.scan(ctx, path, printable(relative))
	}
	if errors.Is(err, errPageFull) {
		return err
	}
	if err != nil && ctx.Err() == nil && !errors.Is(err, fs.ErrNotExist) && s.unread == "" {
		s.unread = about(relative, err).Error()
	}
	return ctx.Err()
}

// scan adds the matching lines of a file, unless it is binary.
func (s *searcher) scan(ctx context.Context, path, label string) error {
	file, info, err := openRegular(path)
	if err != nil {
		return err
	}
	defer file.Close()
	t, err := readText(file, info.Size())
	if _, binary := errors.AsType[*binaryError](err); binary {
		return nil
	} else if err != nil {
		return err
	}
	if s.buffer == nil {
		s.buffer = make([]byte, blockBytes)
	}
	lines := bufio.NewScanner(t)
	lines.Buffer(s.buffer, maxWholeBytes)
	lines.Split(t.splitLines)
	for number := 1; lines.Scan() && ctx.Err() == nil; number++ {
		if at := s.find(lines.Bytes()); at >= 0 {
			if err := s.add(fmt.Sprintf("%s:%d: %s\n", label, number, excerpt(lines.Bytes(), at))); err != nil {
				return err
			}
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("a line has more than %d bytes", maxWholeBytes)
	}
	return lines.Err()
}

func (t *text) splitLines(data []byte, atEOF bool) (int, []byte, error) {
	if i := bytes.IndexByte(data, t.separator()); i >= 0 {
		return i + 1, t.trim(data[:i+1]), nil
	}
	if atEOF && len(data) > 0 {
		return len(data), data, nil
	}
	return 0, nil, nil
}

// excerpt is the part of a line around offset at.
func excerpt(line []byte, at int) string {
	if len(line) <= excerptBytes {
		return string(valid(line))
	}
	start := max(0, min(at-excerptBytes/3, len(line)-excerptBytes))
	shown := string(valid(wholeRunes(line[start : start+excerptBytes])))
	if start > 0 {
		shown = "…" + shown
	}
	if start+excerptBytes < len(line) {
		shown += "…"
	}
	return shown
}

func (s *searcher) add(line string) error {
	if s.out.Len()+len(line) > s.room {
		return errPageFull
	}
	s.out.WriteString(line)
	return nil
}

// report gives the matches, and says what the search did not cover.
func (s *searcher) report(stopped error) (string, error) {
	switch {
	case errors.Is(stopped, errPageFull):
		s.out.WriteString("[There are more matches. Narrow the search with path or name.]\n")
	case errors.Is(stopped, context.DeadlineExceeded):
		fmt.Fprintf(&s.out, "[The search was stopped after %v. Narrow it with path or name.]\n", searchTimeout)
	case stopped != nil:
		return "", stopped
	case s.out.Len() == 0 && s.hidden != "":
		fmt.Fprintf(&s.out, "No matches.\n[Ignored entries, such as %.100q, are searched only when path names them.]\n", s.hidden)
	case s.out.Len() == 0:
		s.out.WriteString("No matches.\n")
	}
	if s.unread != "" {
		fmt.Fprintf(&s.out, "[Not all could be searched: %s.]\n", s.unread)
	}
	return s.out.String(), nil
}
