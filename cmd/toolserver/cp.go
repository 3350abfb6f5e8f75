package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"
)

// standardStream stands for standard input or output.
const standardStream = "-"

func init() { register(sessionGroup, newCopyCommand) }

func newCopyCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cp SOURCE TARGET",
		Short: "Copy a file or a folder into or out of a session",
		Long: "Copy a file or a folder. One side is SESSION:PATH, with a path in the workspace.\n" +
			"The other is a local path, or - for standard input or output.",
		Example: "  toolserver cp data.csv $ID:\n  toolserver cp $ID:plot.png .\n  toolserver cp $ID: backup",
		Args:    cobra.ExactArgs(2),
	}
	maxSize := cmd.Flags().String("max-size", "30g", "the most that a copy out of a session may hold")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		limit, err := units.RAMInBytes(*maxSize)
		if err != nil {
			return fmt.Errorf("--max-size takes a size such as 500m, not %q", *maxSize)
		}
		from, source := splitPlace(args[0])
		to, target := splitPlace(args[1])
		if (from == "") == (to == "") {
			return errors.New("one side must be SESSION:PATH and the other local; start a local name that has a colon with ./")
		}
		session, err := g.session(cmd.Context(), from+to)
		if err != nil {
			return err
		} else if to != "" {
			return copyIn(cmd, session, source, target)
		}
		return copyOut(cmd, session, source, target, limit)
	}
	return cmd
}

// splitPlace gives no session for a local path.
func splitPlace(place string) (session, path string) {
	if session, path, found := strings.Cut(place, ":"); found && session != "" && !strings.Contains(session, "/") {
		return session, path
	}
	return "", place
}
