package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/toolserver/toolserver/manager"
	"github.com/toolserver/toolserver/manager/settings"
)

func init() {
	register(serverGroup, managerCommand("manager", "Run the manager alone", manager.Run))
	register(serverGroup, managerCommand("monitor", "Run the monitor alone, for managers with builtin_monitor: false", manager.Monitor))
}

func managerCommand(name, short string, run func(context.Context, settings.Settings, string) error) func(*globals) *cobra.Command {
	return func(g *globals) *cobra.Command {
		return &cobra.Command{
			Use:   name,
			Short: short,
			Args:  cobra.NoArgs,
			RunE: traced("toolserver-"+name, func(cmd *cobra.Command) error {
				s, err := settings.Load(g.configDir)
				if err != nil {
					return err
				}
				return run(cmd.Context(), s, g.dataDir)
			}),
		}
	}
}
