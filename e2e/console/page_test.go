package console

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/toolserver/toolserver/e2e/harness"
	"github.com/toolserver/toolserver/e2e/scripted"
)

func TestThePageSaysWhatIsDown(t *testing.T) {
	broken := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	t.Cleanup(broken.Close)
	server := harness.Start(t, harness.Options{Command: "agent", Env: []string{"TOOLSERVER_URL=" + broken.URL, "LLM_GATEWAY_URL=" + broken.URL}})
	p := open(t, server.AgentsURL)
	p.see(".banner", "The manager is down", "The gateway is down")
	p.see(".composer [role=alert]", "LLM_GATEWAY_URL", "Try again")
	p.look("chat-degraded")
	for _, view := range []string{"Tools", "Sessions"} {
		p.click(view)
		p.see(".side [role=alert]", "TOOLSERVER_URL", "Try again")
	}
	p.look("sessions-degraded")
}

func TestThePageOutlivesARestart(t *testing.T) {
	server := harness.Start(t, harness.Options{Command: "up", Env: startProvider(t).Env()})
	p := open(t, server.AgentsURL)
	p.say("Before")
	p.see(".turn[data-state=done]", "You said: Before")
	server.Stop()
	p.see(".composer", "Reconnecting")
	p.say("During", scripted.Say("Back again."))
	p.see(".composer [role=alert]", "not sent")
	p.see(".banner", "does not answer")
	p.look("chat-offline")
	server.Restart()
	p.seeCount(".composer .loading, .banner", 0)
	p.press(kb.Enter)
	p.see(".log", "You said: Before", "Back again.")
	p.seeCount(".turn", 2)
}

func TestThemes(t *testing.T) {
	p := visit(t, "tools")
	isDark := func() bool {
		p.see(".side")
		return !strings.Contains(evaluate[string](p, `() => getComputedStyle(document.body).backgroundColor`), "255")
	}
	p.prefer("dark")
	if !isDark() {
		t.Error("the page is light on a dark system")
	}
	p.click("Switch between light and dark")
	p.do(chromedp.Reload())
	if isDark() {
		t.Error("the choice of light did not last")
	}
}
