package console

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/toolserver/toolserver/e2e/harness"
	"github.com/toolserver/toolserver/e2e/scripted"
)

// replies holds a []scripted.Reply, one a round, for the first line of a message.
var replies sync.Map

func startProvider(t harness.T) *scripted.Provider {
	provider := scripted.Start(func(r scripted.Request) scripted.Reply {
		message, _, _ := strings.Cut(r.Prompt(), "\n")
		stored, _ := replies.Load(message)
		rounds, _ := stored.([]scripted.Reply)
		return scripted.Turns(map[string][]scripted.Reply{message: rounds})(r)
	})
	t.Cleanup(provider.Close)
	return provider
}

var sharedServer = sync.OnceValue(func() *harness.Server {
	return harness.Start(&harness.Everything, harness.Options{
		Command: "up",
		Env:     append(startProvider(&harness.Everything).Env(), "AGENT_MAX_MESSAGE_BYTES=4096"),
		Files:   map[string]string{"manager.yml": "profiles: {small: {memory: 512m, cpus: 1}}"},
	})
})

// visit opens a view of the server that most tests share.
func visit(t *testing.T, route string) *page {
	t.Helper()
	harness.Binary(t)
	return open(t, sharedServer().AgentsURL+"/#/"+route)
}

const composer = "textarea[aria-label=Message]"

// say sends a message, to which the model replies so.
func (p *page) say(message string, rounds ...scripted.Reply) {
	p.t.Helper()
	replies.Store(message, rounds)
	p.see("button[aria-label=Send]")
	p.fill(composer, message)
	p.press(kb.Enter)
}

// trap gives the address of a server that the page must never call.
func trap(t *testing.T) string {
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { calls.Add(1) }))
	t.Cleanup(func() {
		server.Close()
		if calls.Load() > 0 {
			t.Errorf("the page called another origin %d times", calls.Load())
		}
	})
	return server.URL
}

// markup would show as an element of the class "injected", if it were taken for HTML.
const markup = `<img class=injected src=x onerror=document.title=1>`

func (p *page) seeNoInjection() {
	p.t.Helper()
	if found := evaluate[int](p, `() => document.querySelectorAll(".injected, body script, iframe, object").length`); found > 0 {
		p.t.Errorf("%d elements came from foreign text", found)
	}
}
