package web

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/toolserver/toolserver/node/proc"
)

// withBrowser starts Chromium for one use, and leaves no process or file of it.
func (w *Web) withBrowser(ctx context.Context, local bool, use func(*devtools) error) error {
	program := findBrowser()
	if program == "" {
		return errors.New("this sandbox has no chromium to run them")
	}
	if err := w.browsers.take(ctx); err != nil {
		return err
	}
	defer w.browsers.release()
	home, err := os.MkdirTemp("", "browser")
	if err != nil {
		return err
	}
	defer os.RemoveAll(home)
	cmd := exec.CommandContext(ctx, program, w.browserFlags(home, local)...)
	cmd.Env = append(os.Environ(), "HOME="+home, "TMPDIR="+home)
	return drive(ctx, cmd, use)
}

// drive uses the debugging pipes, because --dump-dom waits for ever on a page
// that keeps a request open.
func drive(ctx context.Context, cmd *exec.Cmd, use func(*devtools) error) error {
	theirCommands, commands, err := os.Pipe()
	if err != nil {
		return err
	}
	defer commands.Close()
	defer theirCommands.Close()
	replies, theirReplies, err := os.Pipe()
	if err != nil {
		return err
	}
	defer replies.Close()
	complaints := &head{limit: maxComplaintBytes}
	cmd.ExtraFiles, cmd.Stderr = []*os.File{theirCommands, theirReplies}, complaints
	process, err := proc.Start(cmd)
	_ = theirReplies.Close()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = replies.Close() })()
	browser := newDevtools(commands, replies)
	err = use(browser)
	process.Kill()
	<-process.Done()
	if err == nil {
		return nil
	}
	cause := process.Cause()
	if browser.session == "" {
		cause += " " + complaints.lastLine()
	}
	return errors.New(oneLine(fmt.Sprintf("chromium failed: %v %s", err, cause), 400))
}

func findBrowser() string {
	for _, name := range []string{"chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	return ""
}

func (w *Web) browserFlags(home string, local bool) []string {
	flags := []string{
		"--headless", "--remote-debugging-pipe", "--no-startup-window", "--user-data-dir=" + home,
		"--user-agent=" + w.host.Settings.Web.UserAgent,
		// The container is the sandbox, and denies what Chromium's own would need.
		"--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage",
		"--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--disable-extensions", "--disable-quic", "--mute-audio", "--blink-settings=imagesEnabled=false",
	}
	if proxy := w.proxy(); proxy != nil {
		flags = append(flags, "--proxy-server="+proxy.String())
	}
	if !local {
		// Keeps a page on the web from the sandbox's own servers.
		flags = append(flags, "--proxy-bypass-list=<-loopback>")
	}
	return flags
}
