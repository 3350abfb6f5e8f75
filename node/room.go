package node

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"

	"github.com/toolserver/toolserver/protocol"
)

// room reads figures that a container shares with its host.
func room(*http.Request) (any, error) {
	var disk syscall.Statfs_t
	if err := syscall.Statfs("/", &disk); err != nil {
		return nil, err
	}
	memory, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return nil, err
	}
	found := protocol.Room{DiskBytes: int64(disk.Bavail * uint64(disk.Bsize))} //nolint:gosec // No disk holds 8 EiB.
	for name, bytes := range map[string]*int64{"MemAvailable:": &found.MemoryBytes, "MemTotal:": &found.TotalMemoryBytes} {
		_, kilobytes, _ := strings.Cut(string(memory), name)
		if _, err := fmt.Sscan(kilobytes, bytes); err != nil {
			return nil, fmt.Errorf("reading %s %w", name, err)
		}
		*bytes <<= 10
	}
	return found, nil
}
