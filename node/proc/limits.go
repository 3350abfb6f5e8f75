package proc

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Reading is how often the sandbox has reached its limits.
type Reading struct{ oomKills, forkRefusals int64 }

// ReadLimits takes a Reading, in microseconds. With no cgroup it is always zero.
func ReadLimits() Reading { return controllers().read() }

// Since names the limits reached between earlier and r, in whole sentences, or
// is empty.
func (r Reading) Since(earlier Reading) string { return controllers().explain(earlier, r) }

var controllers = sync.OnceValue(func() cgroup { return openCgroup("/sys/fs/cgroup") })

// cgroup is the container's own, which its runtime mounts at the root.
type cgroup struct {
	oomKills, forkRefusals    counter
	memoryLimit, processLimit string
}

func openCgroup(root string) cgroup {
	at := func(name string) string { return filepath.Join(root, name) }
	if _, err := os.Stat(at("cgroup.controllers")); err == nil {
		return cgroup{
			openCounter(at("memory.events"), "oom_kill"), openCounter(at("pids.events"), "max"),
			at("memory.max"), at("pids.max"),
		}
	}
	return cgroup{
		openCounter(at("memory/memory.oom_control"), "oom_kill"), openCounter(at("pids/pids.events"), "max"),
		at("memory/memory.limit_in_bytes"), at("pids/pids.max"),
	}
}

func (c cgroup) read() Reading { return Reading{c.oomKills.read(), c.forkRefusals.read()} }

func (c cgroup) explain(earlier, now Reading) string {
	var causes []string
	if now.oomKills > earlier.oomKills {
		causes = append(causes, "The sandbox ran out of memory"+limitOf(readNumber(c.memoryLimit)>>20, " MiB")+
			", and a process was killed. Work on less data at a time.")
	}
	if now.forkRefusals > earlier.forkRefusals {
		causes = append(causes, "The sandbox reached its limit of processes and threads"+limitOf(readNumber(c.processLimit), "")+
			", and a command that held many of them is killed when it does. Start fewer at a time.")
	}
	return strings.Join(causes, " ")
}

func limitOf(n int64, unit string) string {
	const unlimited = 1 << 40 // cgroup v1 writes no limit as a huge one
	if n <= 0 || n >= unlimited {
		return ""
	}
	return fmt.Sprintf(" (at most %d%s)", n, unit)
}

func readNumber(path string) int64 {
	text, _ := os.ReadFile(path) //nolint:gosec // a cgroup file
	n, _ := strconv.ParseInt(string(bytes.TrimSpace(text)), 10, 64)
	return n
}

// counter is a line of a cgroup file, kept open because every command reads it.
type counter struct {
	path, key string
	fd        int
}

func openCounter(path, key string) counter {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		fd = -1
	}
	return counter{path, key + " ", fd}
}

func (c counter) read() int64 {
	var text [256]byte
	n, err := unix.Pread(c.fd, text[:], 0)
	if err != nil {
		return 0
	}
	for line := range strings.SplitSeq(string(text[:n]), "\n") {
		if number, ok := strings.CutPrefix(line, c.key); ok {
			count, _ := strconv.ParseInt(number, 10, 64)
			return count
		}
	}
	return 0
}
