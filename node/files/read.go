package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/toolserver/toolserver/node/tool"
)

// imageTypes are the kinds of image that models can look at.
var imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

type readArgs struct {
	Filepath   string `json:"filepath" jsonschema:"The file's path, relative to the workspace."`
	LineNumber int    `json:"line_number,omitempty" jsonschema:"The line to start at; 1 by default. A negative one counts from the end, so -10 gives the last ten lines."`
}

func (ws *Workspace) read(ctx context.Context, args readArgs) (_ any, err error) {
	defer func() { err = about(args.Filepath, err) }()
	path, err := ws.resolve(args.Filepath)
	if err != nil {
		return nil, err
	}
	file, info, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	t, err := readText(file, info.Size())
	if binary, ok := errors.AsType[*binaryError](err); ok && slices.Contains(imageTypes, binary.mediaType) {
		return readImage(file, binary)
	}
	if err != nil {
		return nil, err
	}
	start, _, err := t.seek(ctx, args.LineNumber)
	if err != nil {
		return nil, err
	}
	if start.offset == t.Size() && args.LineNumber > 1 {
		return nil, pastTheEnd(args.LineNumber, start)
	}
	p, err := t.page(ctx, start, math.MaxInt, ws.pageBytes())
	if err != nil {
		return nil, err
	}
	return p.String(), nil
}

func pastTheEnd(number int, end position) error {
	if end == firstLine {
		return fmt.Errorf("line_number %d is past the end: the file is empty", number)
	}
	return fmt.Errorf("line_number %d is past the end: the last line is %d", number, end.line-1)
}

func readImage(file *os.File, image *binaryError) (any, error) {
	if image.size > maxWholeBytes {
		return nil, fmt.Errorf("it is an image of %d bytes, past the limit of %d; scale it down first", image.size, maxWholeBytes)
	}
	data, err := readAt(io.NewSectionReader(file, 0, image.size), 0, image.size)
	return tool.Binary{MediaType: image.mediaType, Name: filepath.Base(file.Name()), Data: data}, err
}
