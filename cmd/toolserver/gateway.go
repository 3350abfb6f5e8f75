package main

import (
	"github.com/spf13/cobra"

	"github.com/toolserver/toolserver/gateway"
)

func init() { register(serverGroup, newGatewayCommand) }

func newGatewayCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "gateway",
		Short: "Run the model gateway alone",
		Long: `Serve OpenAI, Gemini, Bedrock and OpenAI-compatible servers behind one API, on port 8003.
It starts with no credentials, and GET /models says what to set for each model.`,
		Args: cobra.NoArgs,
		RunE: traced("toolserver-gateway", func(cmd *cobra.Command) error {
			settings, err := gateway.LoadSettings(g.configDir)
			if err != nil {
				return err
			}
			return gateway.RunAlone(cmd.Context(), settings, g.dataDir)
		}),
	}
}
