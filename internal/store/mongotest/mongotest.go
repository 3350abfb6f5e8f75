// Package mongotest runs a real mongod for tests and benchmarks.
package mongotest

import (
	"bufio"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"

	"github.com/toolserver/toolserver/internal/freeport"
)

// T is the part of testing.TB that this package uses.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
	TempDir() string
}

// Server is a mongod that ends with its test.
type Server struct {
	URI  string
	Port int

	t       T
	dir     string
	flags   []string
	process *exec.Cmd
}

// Start runs the mongod on PATH, which `scripts/tools.sh mongod` installs.
func Start(t T, flags ...string) *Server {
	t.Helper()
	s := &Server{t: t, dir: t.TempDir(), flags: flags, Port: freeport.Pick()}
	s.URI = fmt.Sprintf("mongodb://127.0.0.1:%d", s.Port)
	t.Cleanup(s.Kill)
	s.Restart()
	return s
}

// Kill ends the server as a crash would.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Process.Kill()
		_ = s.process.Wait()
		s.process = nil
	}
}

// Restart starts the server again with its data, and waits until it is ready.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	process := exec.Command("mongod", "--dbpath", s.dir, "--bind_ip", "127.0.0.1", "--port", strconv.Itoa(s.Port),
		"--nounixsocket", "--wiredTigerCacheSizeGB", "0.25", "--setParameter", "diagnosticDataCollectionEnabled=false")
	process.Args = append(process.Args, s.flags...)
	log, err := process.StdoutPipe()
	if err == nil {
		err = process.Start()
	}
	if err != nil {
		s.t.Fatalf("starting mongod, which `scripts/tools.sh mongod` installs: %v", err)
	}
	s.process = process
	var said strings.Builder
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if strings.Contains(lines.Text(), "Waiting for connections") {
			go func() { _, _ = io.Copy(io.Discard, log) }()
			return
		}
		fmt.Fprintln(&said, lines.Text())
	}
	s.t.Fatalf("mongod ended at its start:\n%s", &said)
}
