package terminal

import (
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/gorilla/websocket"

	"github.com/toolserver/toolserver/node/proc"
	"github.com/toolserver/toolserver/protocol"
)

const (
	// lingerLimit is how long a shell may outlast its user.
	lingerLimit = time.Second
	// maxUnread is more than a terminal can hold when its shell ends.
	maxUnread = 128 << 10
)

var errBadMessage = errors.New(`a text frame must be {"type":"resize","cols":N,"rows":N}; send keys in binary frames`)

// runShell joins user to a new shell until either ends, and gives the shell's code.
func runShell(user *link, workspace string, cols, rows uint16) (int, error) {
	cmd, err := proc.Shell(workspace)
	if err != nil {
		return 0, err
	}
	cmd.Env = append(cmd.Environ(), "TERM=xterm-256color")
	tty, err := proc.OpenTerminal(cols, rows)
	if err != nil {
		return 0, err
	}
	defer tty.Close()
	shell, err := tty.Start(cmd)
	if err != nil {
		return 0, err
	}
	_ = tty.Slave.Close()

	var workers sync.WaitGroup
	defer workers.Wait()
	workers.Go(func() { showOutput(user, tty) })
	workers.Go(func() {
		select {
		case <-shell.Done():
			_ = tty.Master.SetDeadline(time.Now()) // a background job may keep the terminal open
		case <-user.gone:
			hangUp(tty, shell)
		}
	})
	if err := passInput(user, tty, shell); err != nil {
		hangUp(tty, shell)
		return 0, err
	}
	return shell.ExitCode(), nil
}

// hangUp ends a shell as a dropped SSH connection does, so a job under nohup
// runs on.
func hangUp(tty *proc.Terminal, shell *proc.Process) {
	_ = tty.Master.Close()
	select {
	case <-shell.Done():
	case <-time.After(lingerLimit):
		shell.Kill()
	}
}

func showOutput(user *link, tty *proc.Terminal) {
	chunk := make([]byte, 32<<10)
	show := func(n int) bool {
		if n > 0 && user.conn.WriteMessage(websocket.BinaryMessage, chunk[:n]) != nil {
			user.leave()
			return false
		}
		return n > 0
	}
	for more := true; more; {
		n, _ := tty.Master.Read(chunk)
		more = show(n)
	}
	for owed := maxUnread; owed > 0; {
		n := tty.ReadNow(chunk)
		if !show(n) {
			return
		}
		owed -= n
	}
}

func passInput(user *link, tty *proc.Terminal, shell *proc.Process) error {
	for {
		select {
		case <-shell.Done():
			return nil
		case input, open := <-user.frames:
			if !open {
				return nil
			}
			if input.kind == websocket.BinaryMessage {
				_, _ = tty.Master.Write(input.data) // fails only once the shell is ending
				continue
			}
			var message protocol.TerminalMessage
			if json.Unmarshal(input.data, &message) != nil || message.Type != protocol.TerminalResize {
				return errBadMessage
			}
			_ = tty.Resize(message.Cols, message.Rows)
		}
	}
}
