package web

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
)

func readPDF(ctx context.Context, doc document) (page, error) {
	if doc.cut != "" {
		return page{}, fmt.Errorf("it is a PDF, of which a part cannot be read. %s", doc.cut)
	}
	cmd := exec.CommandContext(ctx, "pdftotext", "-enc", "UTF-8", "-", "-")
	if cmd.Err != nil {
		return page{}, errors.New("it is a PDF, and this sandbox has no pdftotext; install poppler-utils")
	}
	cmd.Stdin = bytes.NewReader(doc.body)
	text, cut, err := run(cmd)
	if err != nil {
		return page{}, fmt.Errorf("the PDF is damaged or locked: pdftotext: %w", err)
	}
	p := page{text: strings.TrimSpace(strings.ReplaceAll(string(text), "\f", "\n"))}
	if p.text == "" {
		return page{}, errors.New("the PDF holds no text, so it is probably a scan; download it with curl and run OCR on it")
	}
	if cut {
		p.notes = []string{fmt.Sprintf("Only the first %d MB of the PDF's text were read.", maxPageBytes>>20)}
	}
	return p, nil
}
