// Command bench measures the server beside its baselines, and prints one table.
//
//	go run ./bench [NAME...]
package main

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/toolserver/toolserver/e2e/harness"
)

var benchmarks = map[string]func(*B){}

// register adds a benchmark. Each file calls it from init.
func register(name string, run func(*B)) { benchmarks[name] = run }

// B is a running benchmark.
type B struct {
	harness.Scope
	rows []Row
}

// Row is one line of the table.
type Row struct {
	What string
	// Ours and Baseline are Samples, or any other figure with its unit.
	Ours, Baseline any
	// Result is what the target speaks of, such as "31x as fast".
	Result, Target string
	Met            bool
}

// Report adds a row to the table.
func (b *B) Report(row Row) { b.rows = append(b.rows, row) }

func main() {
	all := slices.Sorted(maps.Keys(benchmarks))
	names := os.Args[1:]
	if len(names) == 0 {
		names = all
	}
	var rows []Row
	failed := false
	for _, name := range names {
		if benchmarks[name] == nil {
			fmt.Fprintf(os.Stderr, "there is no benchmark %s; there are: %s\n", name, strings.Join(all, ", "))
			os.Exit(2)
		}
		fmt.Fprintln(os.Stderr, "measuring", name)
		var b B
		if err := b.run(benchmarks[name]); err != nil {
			fmt.Fprintf(os.Stderr, "%s failed: %v\n", name, err)
			failed = true
		}
		rows = append(rows, b.rows...)
	}
	harness.Everything.Close()
	printTable(rows)
	if failed {
		os.Exit(1)
	}
}

func (b *B) run(benchmark func(*B)) (failure any) {
	defer b.Close()
	defer func() { failure = recover() }()
	benchmark(b)
	return nil
}

func printTable(rows []Row) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 1, ' ', 0)
	fmt.Fprintln(table, "| what\t| ours (median / p99)\t| baseline\t| result\t| target\t| met\t|")
	fmt.Fprintln(table, strings.Repeat("| ---\t", 6)+"|")
	for _, row := range rows {
		met := map[bool]string{true: "yes", false: "NO"}[row.Met]
		if row.Target == "" {
			met = ""
		}
		if row.Baseline == nil {
			row.Baseline = ""
		}
		fmt.Fprintf(table, "| %s\t| %v\t| %v\t| %s\t| %s\t| %s\t|\n", row.What, row.Ours, row.Baseline, row.Result, row.Target, met)
	}
	_ = table.Flush()
}
