package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/transform"
)

// contextLines is how many lines show on either side of a change to a long file.
const contextLines = 20

// splice puts content in the place of the bytes between from and to.
type splice struct {
	from, to int64
	content  string
	// line is where the change shows.
	line position
}

// planner works out a splice from a file's present text.
type planner func(*text) (splice, error)

func emptyText() *text { return &text{SectionReader: io.NewSectionReader(strings.NewReader(""), 0, 0)} }

// editFile changes an existing file, and returns it numbered.
func (ws *Workspace) editFile(ctx context.Context, path string, plan planner) (string, error) {
	file, info, err := openRegular(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	old, err := readText(file, info.Size())
	if err != nil {
		return "", err
	}
	if old.transcoded {
		return "", errors.New("it is UTF-16 text, which can be read but not edited; convert it with iconv -f UTF-16 -t UTF-8")
	}
	return ws.edit(ctx, path, old, plan)
}

// edit makes path hold old with one splice. No other byte changes.
func (ws *Workspace) edit(ctx context.Context, path string, old *text, plan planner) (string, error) {
	change, err := plan(old)
	if err != nil {
		return "", err
	}
	if err := old.accepts(change.content); err != nil {
		return "", err
	}
	draft, err := newDraft(path)
	if err != nil {
		return "", err
	}
	defer draft.discard()
	size, err := copyBlocks(ctx, draft, io.MultiReader(
		strings.NewReader(old.mark),
		io.NewSectionReader(old, 0, change.from),
		strings.NewReader(change.content),
		io.NewSectionReader(old, change.to, old.Size()-change.to),
	), old.Size()+int64(len(change.content)))
	if err != nil {
		return "", err
	}
	// The answer comes first, so that an error always means that nothing changed.
	shown, err := ws.showChange(ctx, draft, size, change)
	if err != nil {
		return "", err
	}
	if old.Size() > 0 {
		// Without this, a power cut could lose the lines that were not touched.
		if err := draft.Sync(); err != nil {
			return "", err
		}
	}
	return shown, draft.commit()
}

// accepts refuses content that would leave the file in two encodings.
func (t *text) accepts(content string) error {
	if !strings.ContainsFunc(content, func(r rune) bool { return r > 127 }) {
		return nil
	}
	_, err := io.Copy(io.Discard, transform.NewReader(io.NewSectionReader(t, 0, t.Size()), encoding.UTF8Validator))
	if errors.Is(err, encoding.ErrInvalidUTF8) {
		return errors.New("the file is not UTF-8, so only ASCII can be written into it; convert it first, as with iconv -f LATIN1 -t UTF-8")
	}
	return err
}

// endingBefore returns the line ending just before offset, else the first line's.
func (t *text) endingBefore(offset int64) (string, error) {
	if t.ending == "\r" {
		return t.ending, nil
	}
	last, err := readAt(t.SectionReader, max(0, offset-2), min(2, offset))
	return cmp.Or(endingOf(last), t.ending), err
}

// withEnding gives content's lines that ending. An empty one leaves them be.
func withEnding(content, ending string) string {
	if ending == "" {
		return content
	}
	return strings.NewReplacer("\r\n", ending, "\n", ending).Replace(content)
}

// showChange numbers the whole file if a page holds it, else the part around the change.
func (ws *Workspace) showChange(ctx context.Context, content io.ReaderAt, size int64, change splice) (string, error) {
	t, err := newText(content, size)
	if err != nil {
		return "", err
	}
	p, err := t.page(ctx, firstLine, math.MaxInt, ws.pageBytes())
	if err != nil {
		return "", err
	}
	if p.isWhole() {
		return p.String(), nil
	}
	start, err := t.backward(ctx, change.line, contextLines)
	if err != nil {
		return "", err
	}
	if change.line.offset-start.offset > int64(ws.pageBytes()/4) {
		start = change.line
	}
	lines := change.line.line - start.line + strings.Count(change.content, string(t.separator())) + contextLines
	if p, err = t.page(ctx, start, lines, ws.pageBytes()); err != nil {
		return "", err
	}
	return fmt.Sprintf("[Written. The file is long, so here are lines %d to %d, around the change.]\n%s", start.line, p.next.line-1, p), nil
}
