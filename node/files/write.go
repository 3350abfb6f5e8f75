package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"strings"
)

type writeArgs struct {
	Filepath   string `json:"filepath" jsonschema:"The file's path, relative to the workspace. Missing folders are made."`
	Content    string `json:"content" jsonschema:"The lines to write."`
	Truncating bool   `json:"truncating,omitempty" jsonschema:"Replace all that the file holds."`
	LineNumber *int   `json:"line_number,omitempty" jsonschema:"Insert before this line, counted from 1, or from the end when negative. Leave it out to append."`
	Overwrite  bool   `json:"overwrite,omitempty" jsonschema:"With line_number, replace as many lines as content has instead of inserting."`
}

func (ws *Workspace) write(ctx context.Context, args writeArgs) (_ any, err error) {
	defer func() { err = about(args.Filepath, err) }()
	path, err := ws.resolveTarget(args.Filepath)
	if err != nil {
		return nil, err
	}
	plan := func(t *text) (splice, error) { return planWrite(ctx, t, args) }
	ws.editing.Lock()
	defer ws.editing.Unlock()
	if _, err := statRegular(path); args.Truncating || errors.Is(err, fs.ErrNotExist) {
		return ws.edit(ctx, path, emptyText(), plan)
	}
	return ws.editFile(ctx, path, plan)
}

func planWrite(ctx context.Context, t *text, args writeArgs) (splice, error) {
	from, err := writePosition(ctx, t, args)
	if err != nil || args.Content == "" {
		return splice{from: from.offset, to: from.offset, line: from}, err
	}
	to := from
	if args.Overwrite {
		if to, err = t.forward(ctx, from, strings.Count(strings.TrimSuffix(args.Content, "\n"), "\n")+1); err != nil {
			return splice{}, err
		}
	}
	ending, err := t.endingBefore(to.offset)
	if err != nil {
		return splice{}, err
	}
	change := splice{from: from.offset, to: to.offset, content: withEnding(args.Content, ending), line: from}
	if ending == "" {
		// The file has no habit yet, so the content's own decides.
		ending = cmp.Or(endingOf([]byte(args.Content[:strings.IndexByte(args.Content, '\n')+1])), "\n")
	}
	if !strings.HasSuffix(args.Content, "\n") {
		change.content += ending
	}
	before, err := readAt(t.SectionReader, max(0, from.offset-1), min(1, from.offset))
	if len(before) > 0 && before[0] != t.separator() {
		change.content = ending + change.content
		change.line.offset += int64(len(ending))
	}
	return change, err
}

func writePosition(ctx context.Context, t *text, args writeArgs) (position, error) {
	if args.LineNumber == nil || args.Truncating {
		if args.Overwrite && t.Size() > 0 {
			return position{}, errors.New("overwrite needs line_number, the first line to replace; to replace the whole file, set truncating")
		}
		return t.forward(ctx, firstLine, math.MaxInt)
	}
	number := *args.LineNumber
	at, exact, err := t.seek(ctx, number)
	switch {
	case err != nil || exact:
		return at, err
	case number < 0:
		return at, fmt.Errorf("line_number %d is before the first line", number)
	default:
		return at, fmt.Errorf("%w; leave line_number out to append", pastTheEnd(number, at))
	}
}
