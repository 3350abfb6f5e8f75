package web

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"

	"github.com/toolserver/toolserver/node/proc"
)

func readPDF(ctx context.Context, doc document) (page, error) {
	if doc.cut != "" {
		return page{}, fmt.Errorf("it is a PDF, of which a part cannot be read. %s", doc.cut)
	}
	cmd := exec.CommandContext(ctx, "pdftotext", "-enc", "UTF-8", "-", "-")
	if cmd.Err != nil {
		return page{}, errors.New("it is a PDF, and this sandbox has no pdftotext; install poppler-utils")
	}
	text, complaints := &head{limit: maxPageBytes}, &head{limit: maxComplaintBytes}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(doc.body), text, complaints
	process, err := proc.Start(cmd)
	if err != nil {
		return page{}, fmt.Errorf("starting pdftotext: %w", err)
	}
	if err := process.Wait(); err != nil && ctx.Err() != nil {
		return page{}, errors.New("pdftotext did not finish within web.timeout")
	} else if err != nil {
		return page{}, fmt.Errorf("the PDF may be damaged or locked (pdftotext: %w): %s", err, cmp.Or(process.Cause(), complaints.lastLine()))
	}
	p := page{text: strings.ReplaceAll(text.String(), "\f", "\n")}
	if p.text == "" {
		return page{}, errors.New("the PDF holds no text, so it is probably a scan; download it with curl and run OCR on it")
	}
	if text.cut {
		p.notes = []string{fmt.Sprintf("Only the first %d MB of the PDF's text were read.", maxPageBytes>>20)}
	}
	return p, nil
}
