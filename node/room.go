package node

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"

	"github.com/toolserver/toolserver/protocol"
)

// room reads two figures that a container shares with its host.
func room(*http.Request) (any, error) {
	var disk syscall.Statfs_t
	if err := syscall.Statfs("/", &disk); err != nil {
		return nil, err
	}
	memory, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return nil, err
	}
	var kilobytes int64
	_, available, _ := strings.Cut(string(memory), "MemAvailable:")
	if _, err := fmt.Sscan(available, &kilobytes); err != nil {
		return nil, fmt.Errorf("reading MemAvailable: %w", err)
	}
	return protocol.Room{MemoryBytes: kilobytes << 10, DiskBytes: int64(disk.Bavail * uint64(disk.Bsize))}, nil //nolint:gosec // No disk holds 8 EiB.
}
