package e2e

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/toolserver/toolserver/client"
	"github.com/toolserver/toolserver/e2e/harness"
)

func callShell(t *testing.T, session *client.Session, arguments harness.Args) client.Result {
	t.Helper()
	return harness.Call(t, session, "shell_command_executor", arguments)
}

func wantShellReply(t *testing.T, got client.Result, status int, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if got.Status != status || !strings.Contains(string(got.Body), part) {
			t.Errorf("got %d %.500s, want %d with %s", got.Status, got.Body, status, part)
		}
	}
}

// typeIntoShellEnv writes content, and reads until the output holds want.
func typeIntoShellEnv(t *testing.T, session *client.Session, content, want string) string {
	t.Helper()
	seen := harness.Call(t, session, "ShellEnv_write_stdin", harness.Args{"content": content}).Text()
	for !strings.Contains(seen, want) {
		more := harness.Call(t, session, "ShellEnv_read_stdout", nil).Text()
		if seen += more; strings.Contains(more, "ShellEnv_") {
			t.Fatalf("%.60q gave %.300q, want %q", content, seen, want)
		}
	}
	return seen
}

func TestShellHardCases(t *testing.T) {
	t.Parallel()
	session := harness.Shared(t).Session(t)
	for _, c := range [][2]string{
		{"id -u; pwd", "\nstdout:\n0\n/app/workspace\n"},
		{"echo out; echo err >&2", "\nstdout:\nout\n\nstderr:\nerr\n"},
		{`printf 'a\xffb'`, "\nstdout:\na\uFFFDb"},
		{"printf abc", "\nstdout:\nabc"},
		{"cat", ""},
		{"setsid sleep 600 & echo ok", "\nstdout:\nok\n"},
		{"until pkill -f 'sleep 600'; do :; done; echo unharmed", "\nstdout:\nunharmed\n"},
		{`printf '\e[32m10%%\r100%%\e[0m\n'`, "\nstdout:\n100%\n"},
		{"echo " + strings.Repeat("x", 200_000) + " | wc -c", "\nstdout:\n200001\n"},
	} {
		if got := harness.Shell(t, session, c[0]); got != c[1] {
			t.Errorf("%.60s gave %q, want %q", c[0], got, c[1])
		}
	}
	harness.Eventually(t, "the orphan is reaped", func() bool {
		return !strings.Contains(harness.Shell(t, session, "ps -eo comm"), "sleep")
	})
}

func TestShellOutputOfTwoGigabytes(t *testing.T) {
	t.Parallel()
	session := harness.Shared(t).Session(t)
	peakKB := func() int {
		kb, err := strconv.Atoi(regexp.MustCompile(`\d+`).FindString(harness.Shell(t, session, "grep VmHWM /proc/1/status")))
		harness.Must(t, err)
		return kb
	}
	before := peakKB()
	display := harness.Shell(t, session, "echo first; yes | head -c 2G; echo last")
	if len(display) > 65536 || !regexp.MustCompile(`^\nstdout:\nfirst\n[y\n]+\[\.\.\. 21474\d{5} bytes left out.*[y\n]+last\n$`).MatchString(display) {
		t.Errorf("got %d bytes: %.100q", len(display), display)
	}
	if grown := peakKB() - before; grown > 30<<10 {
		t.Errorf("the node grew by %d kB", grown)
	}
}

func TestKeptShellsAcrossARestart(t *testing.T) {
	t.Parallel()
	session := harness.Shared(t).Session(t)
	wantShellReply(t, callShell(t, session, harness.Args{"command": "cd /tmp; a=b", "run_async": true}), 200, `"shell_id":0`, "shell still running")
	wantShellReply(t, callShell(t, session, harness.Args{"command": "echo $PWD $a; exit 7", "shell_id": 0}), 500, `"ReturnCode":7`, `/tmp b\n`)
	harness.Must(t, session.Close(t.Context()))
	harness.Must(t, session.Reconnect(t.Context()))
	wantShellReply(t, callShell(t, session, harness.Args{"shell_id": 0}), 500, "Shell not found or has been closed.")
	wantShellReply(t, callShell(t, session, harness.Args{"command": "true", "run_async": true}), 200, `"shell_id":1`)
}

func TestShellEnvDrivesAREPL(t *testing.T) {
	t.Parallel()
	session := harness.Shared(t).Session(t)
	for _, c := range [][2]string{
		{"python3 -q", ">>> "},
		{"6 * 7", "42\n>>> "},
		{"len('" + strings.Repeat("x", 10_000) + "')", "10000\n>>> "},
		{"\x04", "\n$ "},
	} {
		if got := typeIntoShellEnv(t, session, c[0], c[1]); got != c[1] {
			t.Errorf("%.60q gave %.300q, want %q", c[0], got, c[1])
		}
	}
}

func TestShellTimeoutLeavesNothing(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{Files: map[string]string{"node.yml": "shell: {timeout: 5}"}})
	session := server.Session(t)
	command := "echo so far; (su nobody -s /bin/sh -c 'setsid sleep 600 &'); sleep 600 | cat"
	wantShellReply(t, callShell(t, session, harness.Args{"command": command}), 500, "timed out after 5 seconds", `so far\n`)
	if processes := server.Docker("top", server.Container(session)); strings.Contains(processes, "sleep") {
		t.Errorf("a sleep is left:\n%s", processes)
	}
}

func TestNodeOutlivesItsCommands(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{Files: map[string]string{"manager.yml": "sandbox: {memory: 256m, processes: 160, cpus: 0.5}"}})
	session, neighbour := server.Session(t), server.Session(t)
	// Without these limits, what follows would harm the machine.
	const limits = "cd /sys/fs/cgroup; cat pids.max memory.max 2>/dev/null || cat pids/pids.max memory/memory.limit_in_bytes"
	if got := harness.Shell(t, session, limits); got != "\nstdout:\n160\n268435456\n" {
		t.Fatalf("the sandbox's limits are %q", got)
	}
	callShell(t, session, harness.Args{"command": "witness=alive", "run_async": true})
	const bomb, processLimit = "bomb() { bomb | bomb & }; bomb", "limit of processes and threads (at most 160)"
	goesOn := func() {
		t.Helper()
		wantShellReply(t, callShell(t, session, harness.Args{"command": "echo $witness | cat", "shell_id": 0}), 200, `alive\n`)
		harness.Shell(t, neighbour, "true")
	}

	for _, c := range [][2]string{
		{"tail /dev/zero", "ran out of memory (at most 256 MiB)"},
		// This is the state of a child that was forked before its shell got a score.
		{"cat /proc/1/oom_score_adj >/proc/$$/oom_score_adj; tail /dev/zero", "ran out of memory"},
		{bomb + "; while :; do :; done", processLimit},
		{"perl -MPOSIX -e 'fork or setsid while 1'", processLimit},
		{`python3 -c 'import threading, time
while True: threading.Thread(target=time.sleep, args=[600]).start()'`, processLimit},
	} {
		wantShellReply(t, callShell(t, session, harness.Args{"command": c[0]}), 500, c[1])
		goesOn()
	}

	// This one's shell ends at once, and leaves the bomb in the background.
	told := string(callShell(t, session, harness.Args{"command": bomb}).Body)
	harness.Eventually(t, "a result tells of the bomb", func() bool {
		told += string(callShell(t, session, harness.Args{"command": "true"}).Body)
		return strings.Contains(told, processLimit)
	})
	harness.Shell(t, session, "true")
	goesOn()

	// This call may lose its reply with the relay.
	_, _ = session.Call(t.Context(), "shell_command_executor", harness.Args{"command": "kill -9 -1"})
	wantShellReply(t, callShell(t, session, harness.Args{"command": "echo next"}), 200, `next\n`)
	// A node that had restarted would not know this shell's end.
	wantShellReply(t, callShell(t, session, harness.Args{"shell_id": 0}), 500, `"ReturnCode":137`, "shell has ended")
}

// importBusyBox makes an image of BusyBox alone, whose user is not root.
func importBusyBox(t *testing.T) string {
	t.Helper()
	program, err := exec.LookPath("busybox")
	harness.Must(t, err)
	libraries, _ := exec.CommandContext(t.Context(), "ldd", program).Output() // fails for a static one
	files := map[string]string{"bin/busybox": program}
	for _, library := range regexp.MustCompile(`/\S+`).FindAllString(string(libraries), -1) {
		files[library[1:]] = library
	}
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	for name, source := range files {
		content, err := os.ReadFile(source)
		harness.Must(t, err)
		harness.Must(t, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}))
		_, _ = archive.Write(content)
	}
	for _, name := range []string{"sh", "id", "stty", "touch", "sleep"} {
		harness.Must(t, archive.WriteHeader(&tar.Header{Name: "bin/" + name, Typeflag: tar.TypeSymlink, Linkname: "busybox"}))
	}
	harness.Must(t, archive.Close())

	image := "toolserver-test-busybox:" + strings.ToLower(rand.Text())
	command := exec.CommandContext(t.Context(), "docker", "import", "--change=USER 1000", "-", image)
	command.Stdin = &layer
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("docker import: %v: %s", err, output)
	}
	t.Cleanup(func() { _ = exec.CommandContext(context.Background(), "docker", "rmi", image).Run() })
	return image
}

func TestShellsInAnImageWithNoBash(t *testing.T) {
	t.Parallel()
	settings := fmt.Sprintf("sandbox: {image: %q}", importBusyBox(t))
	session := harness.Start(t, harness.Options{Files: map[string]string{"manager.yml": settings}}).Session(t)
	if got := harness.Shell(t, session, "touch a && echo $0 $PWD $(id -u)"); got != "\nstdout:\nsh /app/workspace 0\n" {
		t.Errorf("got %q", got)
	}
	wantShellReply(t, callShell(t, session, harness.Args{"command": "a=b", "run_async": true}), 200, `"shell_id":0`)
	wantShellReply(t, callShell(t, session, harness.Args{"command": "echo $a", "shell_id": 0}), 200, `b\n`)
	typeIntoShellEnv(t, session, "echo $((6*7))", "42\n$ ")
	terminal, err := session.Terminal(t.Context(), 100, 30)
	harness.Must(t, err)
	defer terminal.Close()
	typeIntoTerminal(t, terminal, "stty size\r", "30 100")
}

func TestShellsInAnImageWithNoShell(t *testing.T) {
	t.Parallel()
	session := harness.Shared(t).Session(t)
	harness.Shell(t, session, "rm /bin/bash /bin/sh")
	wantShellReply(t, callShell(t, session, harness.Args{"command": "true"}), 500, "neither bash nor sh")
	wantShellReply(t, harness.Call(t, session, "ShellEnv_write_stdin", harness.Args{"content": "true"}), 500, "neither bash nor sh")
}
