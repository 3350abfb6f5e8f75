package agents

import (
	"bytes"
	"fmt"
	"maps"
	"mime/multipart"
	"slices"
	"strings"
	"testing"

	"github.com/toolserver/toolserver/internal/store"
	"github.com/toolserver/toolserver/protocol"
)

func (s *stack) listed(query string) string {
	var names []string
	for _, c := range ok[protocol.ConversationList](s, "GET", "/sessions"+query, "").Sessions {
		names = append(names, c.Tenant+"/"+c.SessionID)
	}
	return strings.Join(names, " ")
}

func TestConversationsSurviveARestart(t *testing.T) {
	s := start(t, obedient)
	s.chat("c", " The first\n message ")
	p := s.dial("session_id=c&stream=true")
	p.say("!wait")
	p.expect(untilWorking)
	s.stop()
	s.launch()

	got := s.read("c")
	equal(t, "title", got.Title, "The first message")
	contains(t, "html", got.Turns[0].Trace[1].HTML, "<p>re:")
	contains(t, "the turn that was cut short", got.Turns[1].Error.Message, "shutting down")
	equal(t, "sandbox", s.chat("c", "!echo").Answer, "re: echo in node1")
	equal(t, "messages", len(s.lastQuestion().Messages), 1+2+4+3)
}

func TestListingAndPaging(t *testing.T) {
	s := start(t, obedient)
	for _, id := range strings.Fields("a b a a c a a") {
		s.chat(id, "hi")
	}
	equal(t, "list", s.listed(""), "default/a default/c default/b")
	equal(t, "page", s.listed("?limit=1&offset=1"), "default/c")
	equal(t, "past the end", s.listed("?offset=9"), "")
	for query, want := range map[string]string{"": "[1 2 3 4 5]", "?limit=2": "[4 5]", "?limit=2&before=4": "[2 3]", "?before=1": "[]"} {
		var numbers []int
		for _, turn := range s.read("a" + query).Turns {
			numbers = append(numbers, turn.Number)
		}
		equal(t, query, fmt.Sprint(numbers), want)
	}
}

func TestDeleteLeavesNothing(t *testing.T) {
	s := start(t, obedient)
	for range 20 {
		s.chat("c", "!draw")
	}
	p := s.dial("session_id=c&stream=true")
	p.say("!wait")
	p.expect(untilWorking)
	equal(t, "deleted", ok[object](s, "DELETE", "/sessions/c", "")["deleted"], true)
	p.expect("tool answer done")
	contains(t, "the manager's work", s.did(), "cancel_call, release node1")
	equal(t, "deleted again", ok[object](s, "DELETE", "/sessions/c", "")["deleted"], false)

	s.stop()
	records, err := store.Open(t.Context(), store.Settings{}, s.dataDir, "agents")
	if err != nil {
		t.Fatal(err)
	}
	defer records.Close()
	for _, collection := range []string{conversationCollection, turnCollection, figureCollection} {
		docs, _ := records.List(t.Context(), collection, store.Query{})
		equal(t, collection, len(docs), 0)
	}
}

func TestMaxSessionsClosesTheLeastRecent(t *testing.T) {
	s := start(t, obedient, func(s *Settings) { s.MaxSessions = 2 })
	for _, id := range strings.Fields("a b a") {
		s.chat(id, "!echo")
	}
	s.chat("c", "hi")
	eventually(t, "closing b", func() bool { return strings.HasSuffix(s.did(), "close node2") })
	equal(t, "b is back", s.chat("b", "!echo").Answer, "re: echo in node2")

	for _, id := range strings.Fields("b c") {
		p := s.dial("stream=true&session_id=" + id)
		p.say("!wait")
		p.expect(untilWorking)
	}
	s.refused("POST", "/chat", object{"message": "hi"}, 503, "MAX_SESSIONS")
	equal(t, "releases", strings.Count(s.did(), "release"), 0)
}

func TestTenants(t *testing.T) {
	s := start(t, obedient, func(s *Settings) { s.APIKeys, s.GatewayAPIKey = []string{"red:r", "blue:b", "op"}, "fallback" })
	red, blue, operator := s.as("r"), s.as("b"), s.as("op")
	figure := red.chat("c", "!draw").Trace[1].Figures[0].ID
	equal(t, "keys passed on", fmt.Sprint(slices.Sorted(maps.Keys(s.keys))), "[gateway Bearer r manager Bearer r]")

	s.refused("GET", "/sessions", "", 401, "key")
	equal(t, "key_required", ok[protocol.AgentHealth](s, "GET", "/health", "").KeyRequired, true)
	page, _ := s.send("GET", "/", "")
	equal(t, "the page", page.StatusCode, 200)

	p := red.dial("session_id=c&stream=true")
	p.say("!wait")
	p.expect(untilWorking)
	blue.refused("GET", "/sessions/c", "", 404, "no conversation")
	blue.refused("GET", "/sessions/c/figures/"+figure, "", 404, "no conversation")
	equal(t, "stopped", ok[object](blue, "POST", "/sessions/c/stop", "")["stopped"], false)
	equal(t, "deleted", ok[object](blue, "DELETE", "/sessions/c", "")["deleted"], false)
	equal(t, "the operator reads", operator.read("c").Tenant, "red")

	other := blue.dial("session_id=c")
	other.say("hi")
	equal(t, "blue's own c", other.expect("start llm_start llm answer done")["turn"], 1.0)
	equal(t, "blue's list", blue.listed(""), "blue/c")
	equal(t, "the operator's list", operator.listed(""), "blue/c red/c")
	equal(t, "the operator names a tenant", operator.read("c?tenant=red").Tenant, "red")
	equal(t, "a tenant cannot", blue.read("c?tenant=red").Tenant, "blue")
	operator.refused("DELETE", "/sessions/c", "", 409, "?tenant=")
}

func TestGatewayKeyIsForCallersWithNone(t *testing.T) {
	s := start(t, obedient, func(s *Settings) { s.GatewayAPIKey = "fallback" })
	s.chat("", "hi")
	equal(t, "keys", fmt.Sprint(slices.Sorted(maps.Keys(s.keys))), "[gateway Bearer fallback manager ]")
}

func TestAttachments(t *testing.T) {
	s := start(t, obedient)
	const content = "\ufeffa;b\r\n1;\xe9\r\n"
	equal(t, "raw", ok[protocol.Attachment](s, "POST", "/sessions/c/files?name=../../d%C3%A9+1.csv", content), protocol.Attachment{Name: "dé 1.csv", Size: int64(len(content))})
	s.setSandbox("node1", "close_session")
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	form.WriteField("note", "x")
	form.CreateFormFile("file", `C:\Users\empty.txt`)
	form.Close()
	_, text := s.send("POST", "/sessions/c/files", body.String(), "Content-Type", form.FormDataContentType())
	equal(t, "form", text, `{"name":"empty.txt","size":0}`)
	equal(t, "bytes", s.files["dé 1.csv"], content)
	for _, name := range []string{"", "..", "a%0Ab", "dir/"} {
		s.refused("POST", "/sessions/c/files?name="+name, "x", 422, "needs a name")
	}
	equal(t, "waiting", len(s.read("c").Attachments), 2)

	// The model hears of the files once, and a failed turn doesn't count.
	s.refused("POST", "/chat", object{"session_id": "c", "message": "look", "model": "nonesuch"}, 400, "unknown")
	contains(t, "first", s.chat("c", "look").Answer, `"dé 1.csv" (13 bytes)`)
	equal(t, "second", s.chat("c", "again").Answer, "re: again")
	equal(t, "after", fmt.Sprint(s.read("c").Title, len(s.read("c").Attachments)), "look0")
}
