package main

import (
	"fmt"

	"github.com/toolserver/toolserver/client"
	"github.com/toolserver/toolserver/e2e/harness"
	"github.com/toolserver/toolserver/internal/store/mongotest"
)

func init() { register("managers", benchManagers) }

func benchManagers(b *B) {
	options := harness.Options{Env: []string{"DB_URI=" + mongotest.Start(b).URI}}
	compareManagers(b, "Docker", options)
}

// compareManagers times one session's calls through the manager that made it, and through another.
func compareManagers(b *B, runtime string, options harness.Options) {
	maker := harness.Start(b, options)
	// Managers on one Docker host share a data folder, in which are the sandboxes' sockets.
	options.DataDir, options.KeepSandboxes = maker.DataDir, true
	other := harness.Start(b, options)
	session := maker.Session(b)
	echo := func(through *client.Client) func() {
		return func() { harness.Shell(b, through.Session(session.ID), "echo hello") }
	}
	samples := Measure(500, echo(other.Client), echo(maker.Client))
	ratio := samples[0].Over(samples[1])
	b.Report(Row{
		What: runtime + ": echo through another manager, against the session's own", Ours: samples[0], Baseline: samples[1],
		Result: fmt.Sprintf("%+.0f%%", 100*(ratio-1)), Target: "within 20%", Met: ratio <= 1.2,
	})
	harness.Must(b, session.Release(b.Context()))
	other.Stop()
	maker.Stop()
}
