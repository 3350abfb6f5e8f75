package gateway

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
)

// RunAlone is Run for a process that does nothing else. Unless GOGC is set, it
// has the collector allow 6 MB of garbage and 10% of what is live, where Go's
// default would double the memory of every open stream.
func RunAlone(ctx context.Context, settings Settings, dataDir string) error {
	if os.Getenv("GOGC") == "" {
		// These pages are never touched, so they count for the collector alone.
		defer runtime.KeepAlive(make([]byte, 64<<20))
		defer debug.SetGCPercent(debug.SetGCPercent(10))
	}
	return Run(ctx, settings, dataDir)
}
