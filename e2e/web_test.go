package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/toolserver/toolserver/e2e/harness"
)

func TestWebEnv(t *testing.T) {
	t.Parallel()
	site := http.NewServeMux()
	outside := harness.StartOutside(t, site)
	// The manager may dial this one, but for egress.allow_private.
	private := harness.StartOutside(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a private server was reached") }))
	site.Handle("/inward", http.RedirectHandler(private.SecureURL, http.StatusFound))
	site.HandleFunc("/app", func(w http.ResponseWriter, _ *http.Request) {
		io.WriteString(w, `<html><div id="root"></div><script>fetch("/height").then(r => r.text()).then(h => root.textContent = "High water: " + h)</script>`)
	})
	site.HandleFunc("/height", func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "6.2 m") })
	site.HandleFunc("POST /html/", func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("q") == "blocked" {
			w.WriteHeader(http.StatusAccepted)
			return
		}
		for _, path := range []string{"/inward", "/height", "/gone", "/fourth"} {
			fmt.Fprintf(w, `<div class="result"><a class="result__a" href="%s%s">Tides</a></div>`, outside.URL, path)
		}
	})
	server := harness.Start(t, harness.Options{
		Files: map[string]string{"node.yml": fmt.Sprintf("{search: {endpoint: %q}, web: {timeout: 100}}", outside.URL)},
		Env:   append(outside.Env(), "EGRESS_ALLOW_PRIVATE="+outside.URL[len("http://"):]+","+outside.SecureURL[len("https://"):]),
	})
	session := server.Session(t)
	browse := func(t *testing.T, url string) string {
		return harness.Call(t, session, "WebEnv_browse_website", harness.Args{"url": url, "goals_to_browse": "high water"}).Text()
	}

	t.Run("scripts, under an extra authority", func(t *testing.T) {
		mustMention(t, browse(t, outside.SecureURL+"/app"), "High water: 6.2 m\n\nLinks:")
		harness.Eventually(t, "the browser is gone", func() bool {
			return harness.Call(t, session, "shell_command_executor", harness.Args{"command": "pgrep chrom"}).Failed()
		})
	})
	t.Run("a PDF on a server in the sandbox", func(t *testing.T) {
		harness.Shell(t, session, `python3 -c 'from matplotlib.figure import Figure; f = Figure(); f.text(0.1, 0.5, "Spring tides"); f.savefig("a.pdf")'
			python3 -m http.server 9000 --bind 127.0.0.1 &
			until curl -so /dev/null localhost:9000; do sleep 0.1; done`)
		mustMention(t, browse(t, "localhost:9000/a.pdf"), "Spring tides")
	})
	t.Run("search", func(t *testing.T) {
		reply := harness.Call(t, session, "WebEnv_search_and_browse", harness.Args{"search_query": "tides", "goals_to_browse": "height"})
		var results []struct{ Name, Page string }
		if err := json.Unmarshal(reply.Body, &results); err != nil || len(results) != 3 {
			t.Fatalf("%d %s", reply.Status, reply.Body)
		}
		for i, want := range []string{"egress.allow_private", "6.2 m", "404"} {
			mustMention(t, results[i].Name+results[i].Page, "Tides", want)
		}
	})
	t.Run("captcha", func(t *testing.T) {
		reply := harness.Call(t, session, "WebEnv_search_and_browse", harness.Args{"search_query": "blocked", "goals_to_browse": ""})
		mustMention(t, fmt.Sprint(reply.Status, reply.Text()), "500", "captcha")
	})
}
