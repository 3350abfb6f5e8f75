package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/toolserver/toolserver/client"
)

func init() {
	register(sessionGroup, transitionCommand("close", "Stop sessions, and keep their files", (*client.Session).Close))
	register(sessionGroup, transitionCommand("reconnect", "Start closed sessions again", (*client.Session).Reconnect))
	register(sessionGroup, transitionCommand("release", "Delete sessions and their files", (*client.Session).Release))
}

func transitionCommand(name, short string, change func(*client.Session, context.Context) error) func(*globals) *cobra.Command {
	return func(g *globals) *cobra.Command {
		return &cobra.Command{
			Use:               name + " SESSION...",
			Short:             short,
			Args:              cobra.MinimumNArgs(1),
			ValidArgsFunction: completeSessions(g),
			RunE: func(cmd *cobra.Command, args []string) error {
				sessions, failures := g.sessions(cmd.Context(), args)
				for _, session := range sessions {
					if err := change(session, cmd.Context()); err != nil {
						failures = errors.Join(failures, fmt.Errorf("%s: %w", shortID(session.ID), err))
					}
				}
				return failures
			},
		}
	}
}
