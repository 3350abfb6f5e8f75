package main

import (
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/toolserver/toolserver/client"
	"github.com/toolserver/toolserver/e2e/harness"
)

func init() { register("transfer", benchTransfer) }

func nodePid(b *B, server *harness.Server, session *client.Session) int {
	pid, err := strconv.Atoi(server.Docker("inspect", "--format={{.State.Pid}}", server.Container(session)))
	harness.Must(b, err)
	return pid
}

func benchTransfer(b *B) {
	server := harness.StartManager(b, "")
	session := server.Session(b)
	source, copied := filepath.Join(b.TempDir(), "big"), filepath.Join(b.TempDir(), "copy")
	save := func(path string, content io.Reader) {
		file, err := os.Create(path)
		harness.Must(b, err)
		defer file.Close()
		_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, make([]byte, 1<<20))
		harness.Must(b, err)
	}
	save(source, io.LimitReader(rand.Reader, 1<<30))
	upload := func() {
		file, err := os.Open(source)
		harness.Must(b, err)
		defer file.Close()
		harness.Must(b, session.Upload(b.Context(), "big", file))
	}
	download := func() {
		file, err := session.Download(b.Context(), "big")
		harness.Must(b, err)
		defer file.Close()
		save(copied, file)
	}
	echo := echoIn(b, server, session)
	// No step is to pay for the gigabytes that the one before left unwritten.
	settle := syscall.Sync
	settle()
	idle := Measure(300, echo)[0]
	pids := map[string]int{"node": nodePid(b, server, session), "manager": server.Pid()}
	before := map[string]float64{}
	for name, pid := range pids {
		before[name] = MemoryMB(b, pid, "VmRSS")
		// This resets the peak.
		harness.Must(b, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte("5"), 0o600))
	}

	inside := server.Container(session) + ":/app/workspace/big"
	samples := Measure(3, upload, settle, func() { server.Docker("cp", source, inside) }, settle, download, settle, func() { server.Docker("cp", inside, copied) }, settle)
	b.Report(faster("a 1 GB upload, against docker cp", samples[0], samples[2], 0.5))
	b.Report(faster("a 1 GB download, against docker cp", samples[4], samples[6], 0.5))
	for _, name := range []string{"node", "manager"} {
		growth := MemoryMB(b, pids[name], "VmHWM") - before[name]
		b.Report(Row{What: "the " + name + "'s growth during those", Ours: fmt.Sprintf("%.1f MB", growth), Target: "under 50 MB", Met: growth < 50})
	}

	during := repeatWhile(echo, func() {
		upload()
		download()
	})
	ratio := float64(during.Percentile(0.99)) / float64(idle.Median())
	b.Report(Row{"echo during those, against echo when idle", during, idle, fmt.Sprintf("p99 is %.1fx the idle median", ratio), "under 10x", ratio < 10})
}

// repeatWhile times operation over and over while work runs.
func repeatWhile(operation, work func()) (samples Samples) {
	ended := make(chan any, 1)
	go func() {
		defer func() { ended <- recover() }()
		work()
	}()
	for {
		select {
		case failure := <-ended:
			if failure != nil {
				panic(failure)
			}
			return samples
		case <-time.After(2 * time.Millisecond):
			samples = append(samples, Timed(operation))
		}
	}
}
