package agents

import (
	"fmt"
	"testing"

	"github.com/toolserver/toolserver/internal/store"
	"github.com/toolserver/toolserver/internal/store/keptstore"
	"github.com/toolserver/toolserver/protocol"
)

func TestKeptStores(t *testing.T) {
	open := func(t *testing.T, records store.Settings, dataDir string) *stack {
		return startIn(t, dataDir, obedient, func(s *Settings) { s.Store, s.APIKeys = records, []string{"red:r", "blue:b", "op"} })
	}
	keptstore.Check(t, "agents", func(t *testing.T, records store.Settings, dataDir string) {
		s := open(t, records, dataDir).as("r")
		defer s.stop()
		s.as("b").chat("other", "¿Qué tal?")
		ok[protocol.Attachment](s, "POST", "/sessions/c/files?name=data.csv", "a,b")
		s.chat("c", "Look")
		s.chat("c", "!draw")
		s.chat("c", "!find_tools")
		s.refused("POST", "/chat", object{"session_id": "c", "message": "Hi", "model": "nonesuch"}, 400, "unknown")
	}, func(t *testing.T, records store.Settings, dataDir string) {
		s := open(t, records, dataDir).as("r")
		defer s.stop()
		equal(t, "conversations", s.as("op").listed(""), "red/c blue/other")
		equal(t, "another tenant's", s.as("op").read("other").Turns[0].Answer, "re: ¿Qué tal?")
		c := s.read("c")
		equal(t, "head", fmt.Sprint(c.Title, " ", c.NodeID, " ", len(c.Turns), c.Turns[0].Attachments), "Look node1 4 [{data.csv 3}]")
		equal(t, "cost", *c.Turns[1].Usage.CostUSD, 0.5)
		equal(t, "failure", *c.Turns[3].Error, protocol.TurnError{Message: "unknown model nonesuch", Status: 400})
		_, figure := s.send("GET", "/sessions/c/figures/"+c.Turns[1].Trace[1].Figures[0].ID, "")
		equal(t, "figure", figure, string(png))

		next := s.chat("c", "!echo")
		equal(t, "the next turn", fmt.Sprint(next.Number, " ", next.Answer), "5 re: echo in node1")
		sent := s.lastQuestion()
		equal(t, "messages", len(sent.Messages), 1+2+4+4+3)
		equal(t, "signature", sent.Messages[4].ToolCalls[0].Signature, "signed")
		equal(t, "image", string(sent.Messages[5].Images[0].Data), string(png))
		equal(t, "found tool", sent.Tools[len(sent.Tools)-1].Name, "forecast")
	})
}
