package web

import (
	"bytes"
	"errors"
	"os/exec"

	"github.com/toolserver/toolserver/node/proc"
)

// run gives a program's output, cut at maxPageBytes, and leaves none of its
// processes behind.
func run(cmd *exec.Cmd) (output []byte, cut bool, err error) {
	stdout, stderr := &head{limit: maxPageBytes}, &head{limit: 16 << 10}
	cmd.Stdout, cmd.Stderr = stdout, stderr
	process, err := proc.Start(cmd)
	if err != nil {
		return nil, false, err
	}
	defer process.Kill()
	if err := process.Wait(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		last := bytes.TrimSpace(stderr.kept)
		last = bytes.ToValidUTF8(last[bytes.LastIndexByte(last, '\n')+1:], nil)
		return nil, false, errors.New(oneLine(err.Error()+" "+process.Cause()+" "+string(last), 400))
	}
	return bytes.ToValidUTF8(stdout.kept, nil), stdout.cut, nil
}

// head keeps the start of what is written to it.
type head struct {
	limit int
	kept  []byte
	cut   bool
}

func (h *head) Write(p []byte) (int, error) {
	room := min(len(p), h.limit-len(h.kept))
	h.kept, h.cut = append(h.kept, p[:room]...), h.cut || room < len(p)
	return len(p), nil
}
