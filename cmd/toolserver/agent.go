package main

import (
	"github.com/spf13/cobra"

	"github.com/toolserver/toolserver/agents"
)

func init() { register(serverGroup, newAgentCommand) }

func newAgentCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:     "agent",
		Aliases: []string{"agents"},
		Short:   "Serve the agents and the console",
		Long:    "Serve the agents and the console. They reach the manager at TOOLSERVER_URL and the gateway at LLM_GATEWAY_URL.",
		Args:    cobra.NoArgs,
		RunE: traced("toolserver-agents", func(cmd *cobra.Command) error {
			settings, err := agents.LoadSettings(g.configDir)
			if err != nil {
				return err
			}
			if cmd.Flags().Changed("url") {
				settings.ToolServerURL = g.url
			}
			return agents.Run(cmd.Context(), settings, g.dataDir)
		}),
	}
}
