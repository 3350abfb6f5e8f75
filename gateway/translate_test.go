package gateway

import (
	"encoding/json"
	"regexp"
	"testing"

	"pgregory.net/rapid"

	"github.com/toolserver/toolserver/gateway/chatapi"
	"github.com/toolserver/toolserver/protocol"
)

func TestAnyToolNameIsMadePortableAndComesBack(t *testing.T) {
	accepted := regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_-]{0,63}$`)
	names := rapid.OneOf(rapid.StringN(1, 90, -1), rapid.StringMatching(`x{60}[a-c.]{1,9}`))
	rapid.Check(t, func(t *rapid.T) {
		var req request
		for _, name := range rapid.SliceOfDistinct(names, rapid.ID).Draw(t, "names") {
			req.Tools = append(req.Tools, protocol.ModelTool{Name: name})
		}
		listener := &turn{wire: translate(&req, ""), callIDs: map[string]bool{}}
		for i, tool := range listener.wire.request.Tools {
			if _, name, _ := listener.Identify("", tool.Name); name != req.Tools[i].Name || !accepted.MatchString(tool.Name) {
				t.Fatalf("%q went as %q and came back as %q", req.Tools[i].Name, tool.Name, name)
			}
		}
	})
}

// FuzzRequest checks that whatever passes the checks, by either API, can be translated and encoded.
func FuzzRequest(f *testing.F) {
	f.Add(`{"tools":[{"name":"é","input_schema":{ }}],"messages":[{"role":"assistant","tool_calls":[{"id":"a","name":"b"},{"id":"a","name":"c"}]},{"role":"tool","tool_call_id":"a"},{"role":"tool","tool_call_id":"a"}]}`)
	f.Add(`{"stop":"x","tools":[{"type":"function","function":{"name":"b","parameters":{"a":1}}}],"messages":[{"role":"user","content":[{"type":"text","text":"x"}]}]}`)
	f.Fuzz(func(t *testing.T, body string) {
		check := func(req *request, err error) {
			if err == nil && normalise(req) == nil {
				_, err := json.Marshal(translate(req, "owner.").request)
				must(t, err)
			}
		}
		var neutral request
		check(&neutral, json.Unmarshal([]byte(body), &neutral))
		var chat chatapi.Request
		if json.Unmarshal([]byte(body), &chat) == nil {
			check(chat.Neutral())
		}
	})
}
