package shell

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/toolserver/toolserver/node/tool"
)

const (
	// firstOutputWait is how long write_stdin waits before it answers 450.
	firstOutputWait = time.Second
	noOutputYet     = "There is no new output yet. Call ShellEnv_read_stdout to wait for more."
)

var shellEnv = &tool.Env{
	Name:        "ShellEnv",
	Description: "One interactive shell on a terminal, for REPLs, prompts and Ctrl-C. It keeps its folder, its variables and the program that is running.",
}

// interactive is ShellEnv. It starts its console on first use, and again after
// that has ended.
type interactive struct {
	newShell    shellFunc
	workspace   string
	outputLimit int

	mu      sync.Mutex
	console *console
	closed  bool
}

type writeArguments struct {
	Content string `json:"content" jsonschema:"What to type. A missing newline is added, except after a control key."`
}

type readArguments struct {
	Probe bool `json:"probe,omitempty" jsonschema:"Set in the follow-up to a write. The call waits for output either way."`
}

func (i *interactive) tools() []*tool.Tool {
	return []*tool.Tool{
		tool.New(tool.Spec{
			Name: "write_stdin", Env: shellEnv, Category: "shell", Destructive: true, Unheld: true, Stateful: true,
			Description: "Type into the interactive shell, or the program that runs in it, and get the output that follows. " +
				`Use it for REPLs and prompts. The character \u0003 is Ctrl-C, and \u0004 is Ctrl-D. ` +
				"The shell's prompt ends the output when a command is done; until then ShellEnv_read_stdout gives more. " +
				"For an ordinary command shell_command_executor is better, as it gives the return code.",
		}, i.write),
		tool.New(tool.Spec{
			Name: "read_stdout", Env: shellEnv, Category: "shell", Hidden: true, ReadOnly: true, Unheld: true, Stateful: true,
			Description: "Wait for new output of the interactive shell, and get it.",
		}, i.read),
	}
}

func (i *interactive) write(ctx context.Context, args writeArguments) (any, error) {
	if len(args.Content) > maxInput {
		return nil, tooLong("content", args.Content)
	}
	c, err := i.running(ctx)
	if err != nil {
		return nil, err
	}
	if err := c.send(ctx, keystrokes(args.Content)); err != nil {
		return nil, err
	}
	if text := i.collect(ctx, c, min(firstOutputWait, tool.Hold(ctx))); text != "" {
		return text, nil
	}
	return nil, &tool.Retry{NextCalling: "ShellEnv_read_stdout", Arguments: readArguments{Probe: true}}
}

func (i *interactive) read(ctx context.Context, _ readArguments) (any, error) {
	i.mu.Lock()
	c := i.console
	i.mu.Unlock()
	if c == nil {
		return "No interactive shell is running. ShellEnv_write_stdin starts one.", nil
	}
	if text := i.collect(ctx, c, tool.Hold(ctx)); text != "" {
		return text, nil
	}
	return noOutputYet, nil
}

// keystrokes ends content with one Enter. A control key acts without one, and
// a terminal would take CRLF for two.
func keystrokes(content string) string {
	content = strings.ReplaceAll(content, "\r\n", "\n")
	if content != "" && content[len(content)-1] < ' ' && !strings.HasSuffix(content, "\t") {
		return content
	}
	return content + "\n"
}

// running gives the console. If that has ended unseen, the input was meant for
// a program that is gone, and must not run in a new shell.
func (i *interactive) running(ctx context.Context) (*console, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	switch c := i.console; {
	case i.closed:
		return nil, errClosing
	case c == nil:
		var err error
		i.console, err = startConsole(ctx, i.newShell, i.workspace, i.outputLimit)
		return i.console, err
	case isClosed(c.ended):
		i.console = nil
		return nil, fmt.Errorf("nothing was typed, because the shell had ended:\n%s", c.take(true))
	}
	return i.console, nil
}

func (i *interactive) collect(ctx context.Context, c *console, patience time.Duration) string {
	c.awaitOutput(ctx, patience)
	ended := isClosed(c.ended)
	i.mu.Lock()
	defer i.mu.Unlock()
	if ended && i.console == c {
		i.console = nil
	}
	return c.take(ended)
}

func (i *interactive) close() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.closed = true
	if i.console != nil {
		i.console.process.Kill()
	}
}
