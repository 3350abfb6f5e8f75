package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/toolserver/toolserver/e2e/harness"
)

// Samples are the times of one operation.
type Samples []time.Duration

// Percentile gives the time that a share of the samples, from 0 to 1, stay within.
func (s Samples) Percentile(share float64) time.Duration {
	return slices.Sorted(slices.Values(s))[min(len(s)-1, int(share*float64(len(s))))]
}

// Median is the 50th percentile.
func (s Samples) Median() time.Duration { return s.Percentile(0.5) }

// Over is how many times as long as other these take, by their medians.
func (s Samples) Over(other Samples) float64 { return float64(s.Median()) / float64(other.Median()) }

func (s Samples) String() string {
	return milliseconds(s.Median()) + " / " + milliseconds(s.Percentile(0.99)) + " ms"
}

func milliseconds(d time.Duration) string {
	if ms := d.Seconds() * 1000; ms < 100 {
		return fmt.Sprintf("%.3g", ms)
	}
	return strconv.FormatInt(d.Milliseconds(), 10)
}

// Timed is how long one operation takes.
func Timed(operation func()) time.Duration {
	start := time.Now()
	operation()
	return time.Since(start)
}

// Measure times each operation n times after one warm-up. They take turns, so
// that a change in the machine's load falls on all alike.
func Measure(n int, operations ...func()) []Samples {
	samples := make([]Samples, len(operations))
	for round := range n + 1 {
		for i, operation := range operations {
			if took := Timed(operation); round > 0 {
				samples[i] = append(samples[i], took)
			}
		}
	}
	return samples
}

// MemoryMB reads a field such as VmRSS or VmHWM of a process on this machine.
func MemoryMB(t harness.T, pid int, field string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	harness.Must(t, err)
	kilobytes, err := strconv.ParseFloat(string(regexp.MustCompile(field + `:\s+(\d+)`).FindSubmatch(status)[1]), 64)
	harness.Must(t, err)
	return kilobytes / 1024
}
