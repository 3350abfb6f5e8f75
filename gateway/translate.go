package gateway

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/toolserver/toolserver/gateway/provider"
	"github.com/toolserver/toolserver/protocol"
)

// The longest tool name and call id that every provider takes.
const (
	maxNameBytes = 64
	maxIDBytes   = 40
)

// translation is a request as one model may see it, and the way back. What it
// changes depends on the request alone, so providers' prompt caches still hit.
type translation struct {
	request protocol.GenerateRequest
	// names holds the callers' names for the tools that were renamed.
	names map[string]string
	// ids holds the call ids of the history, as the caller and the model know them.
	ids map[string]bool
}

func translate(req *protocol.GenerateRequest, owner string) *translation {
	t := &translation{request: *req, names: map[string]string{}, ids: map[string]bool{}}
	t.request.Tools, t.request.Messages = slices.Clone(req.Tools), slices.Clone(req.Messages)
	for i, tool := range req.Tools {
		t.request.Tools[i].Name = t.name(tool.Name)
	}
	if name, forced := provider.ForcedTool(req); forced {
		t.request.ToolChoice = t.name(name)
	}
	messages := t.request.Messages
	for at, message := range req.Messages {
		messages[at].ToolCalls = slices.Clone(message.ToolCalls)
		for i, call := range message.ToolCalls {
			call.ID, call.Name, call.Signature = t.id(call.ID), t.name(call.Name), stateIn(call.Signature, owner)
			result := &messages[at+1+i]
			messages[at].ToolCalls[i], result.ToolCallID, result.Name = call, call.ID, call.Name
		}
	}
	return t
}

func (t *translation) name(name string) string {
	if portable(name, maxNameBytes) && isLetter(rune(name[0])) {
		return name
	}
	readable := strings.Map(func(r rune) rune {
		if isPortable(r) {
			return r
		}
		return '_'
	}, name)
	if !isLetter(rune(readable[0])) {
		readable = "t" + readable
	}
	suffix := "_" + digest(name)[:10]
	renamed := readable[:min(len(readable), maxNameBytes-len(suffix))] + suffix
	t.names[renamed] = name
	return renamed
}

// id replaces an id that a provider would refuse, for its form or as a repeat.
func (t *translation) id(id string) string {
	renamed := id
	if !portable(id, maxIDBytes) || t.ids[id] {
		renamed = "call_" + digest(id, strconv.Itoa(len(t.ids)))[:24]
	}
	t.ids[id], t.ids[renamed] = true, true
	return renamed
}

func isLetter(r rune) bool { return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' }

func isPortable(r rune) bool { return isLetter(r) || '0' <= r && r <= '9' || r == '_' || r == '-' }

func portable(text string, limit int) bool {
	return len(text) <= limit && !strings.ContainsFunc(text, func(r rune) bool { return !isPortable(r) })
}

// signatureOf marks a model's state as its own, and makes text of it.
func signatureOf(state, owner string) string {
	if state == "" {
		return ""
	}
	return owner + base64.RawURLEncoding.EncodeToString([]byte(state))
}

// stateIn returns nothing for a signature that another model made.
func stateIn(signature, owner string) string {
	encoded, own := strings.CutPrefix(signature, owner)
	state, err := base64.RawURLEncoding.DecodeString(encoded)
	if !own || err != nil {
		return ""
	}
	return string(state)
}

func digest(parts ...string) string {
	hash := sha256.New()
	for _, part := range parts {
		_, _ = fmt.Fprintf(hash, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(hash.Sum(nil))
}

func newID(prefix string) string { return prefix + strings.ToLower(rand.Text()[:24]) }
