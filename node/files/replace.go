package files

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

type replaceArgs struct {
	Filepath  string `json:"filepath" jsonschema:"The file's path, relative to the workspace."`
	OldString string `json:"old_string" jsonschema:"The exact text to replace, with its indentation and without line numbers. Bring enough around it to make it unique."`
	NewString string `json:"new_string" jsonschema:"The text to put in its place. Empty deletes it."`
}

func (ws *Workspace) replace(ctx context.Context, args replaceArgs) (_ any, err error) {
	defer func() { err = about(args.Filepath, err) }()
	if args.OldString == "" {
		return nil, errors.New("old_string is empty; to add lines, use write_to_file")
	}
	path, err := ws.resolve(args.Filepath)
	if err != nil {
		return nil, err
	}
	ws.editing.Lock()
	defer ws.editing.Unlock()
	return ws.editFile(ctx, path, func(t *text) (splice, error) { return planReplace(t, args) })
}

func planReplace(t *text, args replaceArgs) (splice, error) {
	if t.Size() > maxWholeBytes {
		return splice{}, fmt.Errorf("it has %d bytes, past this tool's limit of %d; use write_to_file with line_number, or sed in the shell", t.Size(), maxWholeBytes)
	}
	raw, err := readAt(t.SectionReader, 0, t.Size())
	if err != nil {
		return splice{}, err
	}
	// The caller has seen the file with LF endings, so that is what must match.
	foreignEnding := []byte("\r\n")
	if t.ending == "\r" {
		foreignEnding = []byte("\r")
	}
	seen, wanted := bytes.ReplaceAll(raw, foreignEnding, []byte("\n")), []byte(withEnding(args.OldString, "\n"))
	at, err := onlyMatch(seen, wanted)
	if err != nil {
		return splice{}, err
	}
	from := advance(raw, 0, at, foreignEnding)
	to := advance(raw, from, len(wanted), foreignEnding)
	ending, err := t.endingBefore(int64(from + bytes.IndexByte(raw[from:], t.separator()) + 1))
	line := position{int64(bytes.LastIndexByte(raw[:from], t.separator()) + 1), lineAt(seen, at)}
	return splice{from: int64(from), to: int64(to), content: withEnding(args.NewString, ending), line: line}, err
}

func onlyMatch(seen, wanted []byte) (int, error) {
	first := bytes.Index(seen, wanted)
	if first < 0 {
		return 0, noMatch(seen, wanted)
	}
	if second := bytes.Index(seen[first+1:], wanted); second >= 0 {
		return 0, fmt.Errorf("old_string occurs more than once, first at line %d and then at line %d; bring more of the text around it",
			lineAt(seen, first), lineAt(seen, first+1+second))
	}
	return first, nil
}

func noMatch(seen, wanted []byte) error {
	const message = "old_string does not occur in the file"
	opening, _, _ := strings.Cut(strings.TrimSpace(string(wanted)), "\n")
	at := bytes.Index(seen, []byte(strings.TrimSpace(opening)))
	switch {
	case !utf8.Valid(seen):
		return errors.New(message + ", which is not UTF-8, so only ASCII can match")
	case opening != "" && at >= 0:
		return fmt.Errorf("%s; its first line does, at line %d, so compare the spaces and the lines that follow", message, lineAt(seen, at))
	default:
		return errors.New(message + "; read the file and copy the text exactly")
	}
}

func lineAt(seen []byte, offset int) int { return bytes.Count(seen[:offset], []byte("\n")) + 1 }

// advance moves n bytes on from offset, counting each ending as one.
func advance(raw []byte, offset, n int, ending []byte) int {
	for range n {
		if raw[offset] == ending[0] && bytes.HasPrefix(raw[offset:], ending) {
			offset += len(ending) - 1
		}
		offset++
	}
	return offset
}
