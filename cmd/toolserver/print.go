package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"
)

// inert drops the characters with which a sandbox's text could drive the user's terminal.
func inert(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && !strings.ContainsRune("\n\r\t\b", r) {
			return -1
		}
		return r
	}, text)
}

// printTable prints a row for each item. The header's words name the columns.
func printTable[T any](out io.Writer, header string, items []T, row func(T) []string) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, strings.ReplaceAll(header, " ", "\t"))
	for _, item := range items {
		cells := row(item)
		for i, cell := range cells {
			cells[i] = strings.Join(strings.FieldsFunc(cell, unicode.IsControl), " ")
			if cells[i] == "" {
				cells[i] = "-"
			}
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// listing fills in a command that prints a table, or with --json an array.
func listing[T any](cmd *cobra.Command, list func(*cobra.Command) ([]T, error), table func(io.Writer, []T) error) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	cmd.Args, cmd.ValidArgsFunction = cobra.NoArgs, cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		items, err := list(cmd)
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(cmd.OutOrStdout(), items)
		}
		return table(cmd.OutOrStdout(), items)
	}
	return cmd
}

func printJSON[T any](out io.Writer, items []T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(append([]T{}, items...))
}

func ago(when time.Time) string {
	return strings.ToLower(units.HumanDuration(time.Since(when))) + " ago"
}

func byteSize(n int64) string {
	if n == 0 {
		return ""
	}
	return units.BytesSize(float64(n))
}
