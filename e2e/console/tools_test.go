package console

import (
	"bytes"
	"encoding/json"
	"net/http"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/toolserver/toolserver/e2e/harness"
)

// run fills in a tool's form with pairs of a name and a text, and sends it by keyboard.
func (p *page) run(tool string, fields ...string) {
	p.t.Helper()
	p.click(tool)
	p.until(tool+" is open", `(tool) => shown(".pane h2")[0].innerText === tool && shown(".pane form").length`, tool)
	for i := 0; i < len(fields); i += 2 {
		p.fill("[name="+fields[i]+"]", fields[i+1])
	}
	p.press(kb.Enter, kb.ModifierCtrl)
}

const (
	done   = ".outcome[data-state=done]"
	failed = ".outcome[data-state=failed]"
)

// TestAServerWithAKeyAndNoProvider is one story, since each server costs seconds.
func TestAServerWithAKeyAndNoProvider(t *testing.T) {
	const key = "s3crét+/key?>>"
	site := harness.StartOutside(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Write([]byte("<title>Tides</title><p>High water at six."))
	}))
	server := harness.Start(t, harness.Options{Command: "up", Key: key, Env: append(site.Env(), "TOOLSERVER_API_KEYS=acme:"+key)})
	p := open(t, server.AgentsURL)

	p.see("h2", "Enter your API key")
	p.press(kb.Escape)
	p.fill("[name=key]", "wrong")
	p.press(kb.Enter)
	p.see("[role=alert]", "does not know this key")
	p.look("key")
	p.fill("[name=key]", " "+key+" ")
	p.press(kb.Enter)

	p.see(".composer .notice", "No model has credentials", "OPENAI_API_KEY")
	p.look("chat-no-model")
	p.drop(".chat .pane", "notes.txt", "hello")
	p.see(".composer button.chip", "notes.txt")
	p.say("Hello")
	p.see(".turn[data-state=failed]", "no model has credentials")

	p.click("run every tool")
	p.see(".side", "shell_command_executor")
	p.look("tools-empty")
	p.run("shell_command_executor", "command", "echo $((6 * 7)) '"+markup+"'; echo kept > note.txt")
	p.see(done, "42 "+markup, "exit code: 0")
	p.look("tools")
	p.run("shell_command_executor", "command", "echo tick; sleep 600")
	p.see(".outcome .live", "tick")
	p.look("tools-running")
	p.run("FileSystemEnv_read_from_file", "filepath", "note.txt", "line_number", "1.5")
	p.see(".outcome", "Enter a whole number")
	p.run("FileSystemEnv_read_from_file", "line_number", "-1")
	p.see(done, "1: kept")
	p.click("shell_command_executor")
	p.click("Cancel")
	p.see(failed, "tick", "cancelled")

	p.run("PythonNotebook_execute_cell", "code", "import matplotlib.pyplot as plt\nplt.plot([1, 4, 9]);")
	p.until("the figure shows", `() => shown(".outcome img")[0]?.naturalWidth > 300`)
	p.look("tools-figure")
	p.run("WebEnv_browse_website", "url", site.URL, "goals_to_browse", "tides")
	p.see(done, "High water at six.")
	p.run("divide", "a", "1", "b", "0")
	p.see(failed, "zero")
	p.click("Edit as JSON")
	p.fill(".fields textarea", `{"a": 1, "c": 2}`)
	p.click("Run")
	p.see(failed, "c: ")

	p.click("Open the session")
	p.click("Terminal")
	p.command("cat note.txt")
	p.see(".screen", "kept")
	p.seeNoInjection()

	p.click("Forget the API key")
	harness.Eventually(t, "the page asks for the key again", func() bool {
		// The page is reloading, so a script may fail.
		asks, _ := chromedp.Run(p.ctx, chromedp.Evaluate[bool](`document.querySelector("[name=key]") !== null`))
		return asks
	})
}

func TestRegisteredToolsAndSearch(t *testing.T) {
	session := sharedServer().Session(t)
	code := "from typing import Literal\n@toolwrapper()\ndef tally(items: list[int], how: Literal['sum', 'max'], big: int = 0) -> int:\n" +
		"    '''Tallies " + markup + " numbers.'''\n    return {'sum': sum, 'max': max}[how](items) + big\n"
	request, err := json.Marshal(harness.Args{"tool_name": "tally", "code": code})
	harness.Must(t, err)
	resp, err := http.Post(sharedServer().URL+"/sessions/"+session.ID+"/register_new_tool", "application/json", bytes.NewReader(request))
	harness.Must(t, err)
	resp.Body.Close()

	p := visit(t, "tools")
	p.choose("select", "Session "+session.ID[:10])
	p.fill("[type=search]", "TALLIES")
	p.seeCount(".side .row", 1)
	p.press(kb.ArrowDown + kb.Enter)
	p.see(".description", markup)
	p.choose("[name=how]", "max")
	p.run("tally", "items", "[1, 5, 3]", "big", "100000000000000000000")
	p.see(done, "100000000000000000005")
	p.seeNoInjection()

	p.fill("[type=search]", "execute a bash script for me")
	p.see(".side", "No listed tool has these words")
	p.press(kb.Enter)
	p.see(".side", "BEST MATCHES", "shell_command_executor")
	p.resize(375, 720)
	p.look("phone-tool")
	p.click("All tools")
	p.see(".side")
	p.look("phone-tools")
}
