package main

import (
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/toolserver/toolserver/client"
	"github.com/toolserver/toolserver/protocol"
)

func init() { register(sessionGroup, newSnapshotCommand) }

func newSnapshotCommand(g *globals) *cobra.Command {
	save := onSession(g, &cobra.Command{
		Use:   "save SESSION NAME",
		Short: "Save a session's files and packages under a name",
		Long: "Save a session's files and packages under a name, for `toolserver create --snapshot NAME`.\n" +
			"Running processes and kernel variables are not saved.",
		Args: cobra.ExactArgs(2),
	}, func(cmd *cobra.Command, session *client.Session, args []string) error {
		_, err := session.Snapshot(cmd.Context(), args[0])
		return err
	})

	list := listing(&cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List the snapshots"},
		func(cmd *cobra.Command) ([]protocol.Snapshot, error) { return g.manager().Snapshots(cmd.Context()) },
		func(out io.Writer, snapshots []protocol.Snapshot) error {
			return printTable(out, "NAME TENANT PROFILE CREATED", snapshots, func(s protocol.Snapshot) []string {
				return []string{s.Name, s.Tenant, s.Profile, ago(s.CreatedAt)}
			})
		})

	remove := &cobra.Command{
		Use:               "delete NAME...",
		Short:             "Delete snapshots",
		Long:              "Delete snapshots. Sessions that started from them go on. An operator names another tenant's as TENANT/NAME.",
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: completeSnapshots(g),
		RunE: func(cmd *cobra.Command, names []string) (failures error) {
			manager := g.manager()
			for _, name := range names {
				failures = errors.Join(failures, manager.DeleteSnapshot(cmd.Context(), name))
			}
			return failures
		},
	}
	return parentCommand("snapshot", "Save, list and delete snapshots", save, list, remove)
}

func completeSnapshots(g *globals) cobra.CompletionFunc {
	return completeFrom(g, (*client.Client).Snapshots, func(s protocol.Snapshot) string { return s.Name })
}
