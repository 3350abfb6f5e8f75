package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/toolserver/toolserver/client"
	"github.com/toolserver/toolserver/e2e/harness"
	"github.com/toolserver/toolserver/protocol"
)

func init() {
	register("notebook", benchCells)
	register("notebook-pool", benchFirstCell)
}

const (
	cellRounds = 8
	cellBatch  = 25
)

// jupyterClient takes a connection file and a count, and prints each cell's time.
const jupyterClient = `python3 - %s %d <<'END'
import sys, time, jupyter_client
client = jupyter_client.BlockingKernelClient(connection_file=sys.argv[1])
client.load_connection_file()
client.start_channels(stdin=False, hb=False, control=False)
client.wait_for_ready()
for i in range(-1, int(sys.argv[2])):
    outputs, start = [], time.perf_counter_ns()
    client.execute_interactive("1+1", output_hook=outputs.append, allow_stdin=False)
    took = time.perf_counter_ns() - start
    assert {"text/plain": "2"} in [output["content"].get("data") for output in outputs]
    if i >= 0:
        print(f"{took}ns")
END`

// runCell returns the text of the cell's last output.
func runCell(b *B, session *client.Session, code string) string {
	result := harness.Call(b, session, "PythonNotebook_execute_cell", harness.Args{"code": code})
	parts := result.Parts()
	if result.Failed() {
		b.Fatalf("%s: %s", code, result.Body)
	}
	return parts[len(parts)-1].Text
}

func onePlusOne(b *B, session *client.Session) func() {
	return func() {
		if got := runCell(b, session, "1+1"); got != "2" {
			b.Fatalf("1+1 gave %q", got)
		}
	}
}

// benchCells alternates between the whole stack and jupyter_client on one kernel.
func benchCells(b *B) {
	session := harness.Shared(b).Session(b)
	connectionFile := runCell(b, session, "import ipykernel; ipykernel.get_connection_file()")
	compare := func(what string, beforeBatch func()) {
		var ours, baseline Samples
		for range cellRounds {
			beforeBatch()
			ours = append(ours, Measure(cellBatch, onePlusOne(b, session))[0]...)
			for word := range strings.FieldsSeq(harness.Shell(b, session, fmt.Sprintf(jupyterClient, connectionFile, cellBatch))) {
				if took, err := time.ParseDuration(word); err == nil {
					baseline = append(baseline, took)
				}
			}
		}
		ratio := ours.Over(baseline)
		b.Report(Row{
			What: what + ", against jupyter_client", Ours: ours, Baseline: baseline,
			Result: fmt.Sprintf("%.2fx as long", ratio), Target: "1.5x or less", Met: ratio <= 1.5,
		})
	}
	compare("a cell 1+1 in a new notebook", func() { harness.Shell(b, session, "rm python_notebook.ipynb") })
	for range 500 {
		runCell(b, session, "print('x' * 10_000)")
	}
	compare("a cell 1+1 after 500 cells", func() {})
}

// benchFirstCell times the cell that follows /get_cookie at once.
func benchFirstCell(b *B) {
	pooled := harness.Start(b, harness.Options{Files: map[string]string{"manager.yml": "sandbox: {pool_size: 1}"}})
	awaitPool := func() {
		harness.Eventually(b, "the pool is full", func() bool {
			profiles, err := pooled.Client.Profiles(b.Context())
			harness.Must(b, err)
			return slices.ContainsFunc(profiles, func(p protocol.Profile) bool { return p.Pooled > 0 })
		})
	}
	firstCell := func(server *harness.Server) time.Duration {
		awaitPool()
		session := server.Session(b)
		took := Timed(onePlusOne(b, session))
		harness.Must(b, session.Release(b.Context()))
		return took
	}
	var warm, cold Samples
	for range 11 {
		warm, cold = append(warm, firstCell(pooled)), append(cold, firstCell(harness.Shared(b)))
	}
	ratio := cold.Over(warm)
	b.Report(Row{
		What: "the first cell from the pool, against a cold session", Ours: warm, Baseline: cold,
		Result: fmt.Sprintf("%.0fx as fast", ratio), Target: "50x or more", Met: ratio >= 50,
	})
}
