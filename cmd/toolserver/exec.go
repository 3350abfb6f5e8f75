package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/toolserver/toolserver/client"
)

func init() { register(sessionGroup, newExecCommand) }

func newExecCommand(g *globals) *cobra.Command {
	cmd := onSession(g, &cobra.Command{
		Use:   "exec SESSION COMMAND [ARG...]",
		Short: "Run a command in a session",
		Long: "Run a command in a session's workspace, show its output as it comes, and exit with its status.\n" +
			"A lone COMMAND is a shell script. With arguments, each reaches the program as it is.",
		Example: "  toolserver exec $ID python -c 'print(6 * 7)'\n  toolserver exec $ID 'ls | wc -l'",
		Args:    cobra.MinimumNArgs(2),
	}, func(cmd *cobra.Command, session *client.Session, words []string) error {
		if words[0] == "--" {
			words = words[1:]
		}
		script := quote(words...)
		if len(words) == 1 {
			script = words[0]
		}
		return execute(cmd, session, script)
	})
	cmd.Flags().SetInterspersed(false)
	return cmd
}

func execute(cmd *cobra.Command, session *client.Session, script string) error {
	streamed := false
	show := func(text string) {
		streamed = true
		_, _ = io.WriteString(cmd.OutOrStdout(), inert(text))
	}
	result, err := session.Run(cmd.Context(), script, client.WithOutput(show))
	if err != nil {
		return err
	}
	// A command that ended while the manager was away has its output only in its result.
	if !streamed {
		show(result.Stdout + result.Stderr)
	}
	if result.Notice != "" {
		complain(cmd.ErrOrStderr(), errors.New(result.Notice))
	}
	switch code := result.ExitCode; {
	case code == 0:
		return nil
	case code < 0 || code > 255:
		return exitCode(1)
	default:
		return exitCode(code)
	}
}

// quote makes each word one word of a shell's command.
func quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = fmt.Sprintf("'%s'", strings.ReplaceAll(word, `'`, `'\''`))
	}
	return strings.Join(quoted, " ")
}
