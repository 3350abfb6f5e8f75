package e2e

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/toolserver/toolserver/client"
	"github.com/toolserver/toolserver/e2e/harness"
	"github.com/toolserver/toolserver/protocol"
)

const (
	sheepTool = `@toolwrapper()
async def count_sheep(flock, extra=0):
    """Counts the sheep in a flock.

    :param array flock: their names
    :param integer? extra: how many more there are
    """
    return len(flock) + extra
`
	tallyTool = `import os

@toolwrapper()
class Tally:
    total = 0

    def add(self, amount: int):
        self.total += amount
        return self.total

    def crash(self):
        os._exit(9)
`
)

func TestRegisteredTools(t *testing.T) {
	t.Parallel()
	session := harness.Shared(t).Session(t)
	call := func(name string, arguments harness.Args, want string) {
		t.Helper()
		if got := harness.Call(t, session, name, arguments); !strings.Contains(got.Text(), want) {
			t.Errorf("%s gave %s, want %s", name, got.Body, want)
		}
	}
	served := func() {
		t.Helper()
		listed, err := session.Tools(t.Context())
		harness.Must(t, err)
		found, err := session.Retrieve(t.Context(), "how many sheep are there", 1)
		harness.Must(t, err)
		hasEnv := slices.ContainsFunc(listed.AvailableEnvs, func(env protocol.EnvSchema) bool { return env.Name == "Tally" && env.TotalTools == 2 })
		if !hasEnv || !slices.Contains(listed.AvailableTools, "count_sheep") || len(found) != 1 || found[0].Name != "count_sheep" {
			t.Errorf("listed %v and %v, retrieved %v", listed.AvailableTools, listed.AvailableEnvs, found)
		}
		call("count_sheep", harness.Args{"flock": []string{"a", "b"}, "extra": 40}, "42")
	}

	for name, code := range map[string]string{"count_sheep": sheepTool, "Tally": tallyTool} {
		schema, err := session.Register(t.Context(), name, code)
		if err != nil || schema.Name != name {
			t.Fatalf("registering %s gave %v: %v", name, schema, err)
		}
	}
	for name, reason := range map[string]string{"broken": "SyntaxError", "count_sheep": "is taken", "shell_command_executor": "is taken", "PythonNotebook": "is taken"} {
		_, err := session.Register(t.Context(), name, "def (")
		if refusal, ok := errors.AsType[*client.Error](err); !ok || refusal.Status != http.StatusNotAcceptable || !strings.Contains(err.Error(), reason) {
			t.Errorf("registering %s gave %v", name, err)
		}
	}
	call("Tally_add", harness.Args{"amount": 20}, "20")
	call("Tally_add", harness.Args{"amount": 13}, "33")
	call("Tally_crash", nil, "exited with code 9")
	served()

	harness.Must(t, session.Close(t.Context()))
	harness.Must(t, session.Reconnect(t.Context()))
	harness.Shell(t, session, "! pgrep python")
	served()
	call("Tally_add", harness.Args{"amount": 77}, "77")
}
