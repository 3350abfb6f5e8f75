package gateway

import (
	"fmt"
	"testing"

	"github.com/toolserver/toolserver/internal/store"
	"github.com/toolserver/toolserver/internal/store/keptstore"
)

func TestKeptStores(t *testing.T) {
	open := func(t *testing.T, records store.Settings, dataDir string) *rig {
		yaml := fmt.Sprintf("%sbudget: {daily_usd: 2}\nstore: {uri: %q, database: %q}", dear, records.URI, records.Database)
		r := newRigIn(t, dataDir, yaml, tenants)
		r.atNoon(1)
		return r
	}
	keptstore.Check(t, "gateway", func(t *testing.T, records store.Settings, dataDir string) {
		r := open(t, records, dataDir)
		defer r.stop()
		r.as("a1").ask(question("dear", "one"))
		r.as("a1").ask(question("dear", "two"))
		r.as("z1").ask(question("dear", "one"))
	}, func(t *testing.T, records store.Settings, dataDir string) {
		r := open(t, records, dataDir)
		defer r.stop()
		r.as("a1").refused(question("dear", "three"), 429, "$2.6 so far")
		r.as("z1").ask(question("dear", "three"))
		for key, want := range map[string]string{"a2": "0", "z1": "2.6"} {
			equal(t, r.as(key).do("GET /metrics", "").Get("budget.spent_usd").Raw, want)
		}
	})
}
