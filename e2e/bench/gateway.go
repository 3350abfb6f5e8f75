package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/toolserver/toolserver/e2e/harness"
	"github.com/toolserver/toolserver/internal/freeport"
)

func init() {
	register("gateway", benchGateway)
	register("gateway-streams", benchGatewayStreams)
}

func benchGateway(b *B) {
	u := startUpstream(b)
	program, address := filepath.Join(b.TempDir(), "passthrough"), fmt.Sprint("127.0.0.1:", freeport.Pick())
	mustRun(b, exec.Command("go", "build", "-C", filepath.Join(harness.Root(), "e2e"), "-o", program, "./bench/passthrough"))
	bare := startBaseline(b, address, exec.Command(program, address, u.url+"/v1"))
	ours := newCompleter(b, u.gateway(b).GatewayURL)
	budgeted := newCompleter(b, u.gateway(b, "DAILY_BUDGET_USD=1000").GatewayURL)

	added := addedLatency(b, u, ours, bare)
	ratio := added[0].Over(added[1])
	b.Report(Row{
		What: "the gateway's added latency (2 KB, five tools), against a bare pass-through on openai-go", Ours: added[0], Baseline: added[1],
		Result: fmt.Sprintf("%.2fx", ratio), Target: "at most 1.2x", Met: ratio <= 1.2,
	})
	b.Report(Row{What: "the same with a budget, which puts each cost on disk", Ours: addedLatency(b, u, budgeted)[0]})
}

// addedLatency is each server's times, less the median of calling the upstream directly.
func addedLatency(b *B, u *upstream, servers ...*completer) []Samples {
	operations := []func(){newCompleter(b, u.url).complete}
	for _, server := range servers {
		operations = append(operations, server.complete)
	}
	Measure(1000, operations...) // A JIT compiler needs this long.
	samples := Measure(3000, operations...)
	direct := samples[0].Median()
	for _, times := range samples[1:] {
		for i := range times {
			times[i] -= direct
		}
	}
	return samples[1:]
}

func benchGatewayStreams(b *B) {
	u := startUpstream(b)
	samples := Measure(2000, u.open(newCompleter(b, u.gateway(b).GatewayURL)), u.open(newCompleter(b, u.url)))
	delay := samples[0].Median() - samples[1].Median()
	b.Report(Row{
		What: "a streamed token through the gateway, against the upstream's own stream", Ours: samples[0], Baseline: samples[1],
		Result: milliseconds(delay) + " ms more", Target: "passed on as it arrives", Met: delay < time.Millisecond,
	})

	const streams = 1000
	server := u.gateway(b, fmt.Sprint("MAX_CONCURRENT_REQUESTS_PER_PROVIDER=", streams))
	idle, caller := MemoryMB(b, server.Pid(), "VmRSS"), newCompleter(b, server.GatewayURL)
	var open []func()
	for range streams {
		open = append(open, u.open(caller))
	}
	// This many tokens take the collector through several cycles.
	for range 100 {
		for _, token := range open {
			token()
		}
	}
	peak := MemoryMB(b, server.Pid(), "VmHWM")
	b.Report(Row{
		What: "the gateway's peak memory with 1,000 open streams, against idle", Ours: fmt.Sprintf("%.0f MB", peak), Baseline: fmt.Sprintf("%.0f MB", idle),
		Result: fmt.Sprintf("%.0f KB a stream", (peak-idle)*1024/streams), Target: "under 150 MB", Met: peak < 150,
	})
}
