package gateway

import (
	"sync"
	"time"

	"github.com/toolserver/toolserver/protocol"
)

// signatures remembers calls' signatures for /v1, whose clients mostly drop
// the fields that OpenAI does not have. A conversation goes on without one.
type signatures struct {
	mu   sync.Mutex
	kept *lru[string, string]
}

func newSignatures() *signatures {
	const maxEntries, maxBytes, ttl = 20_000, 64 << 20, 24 * time.Hour
	return &signatures{kept: newLRU[string, string](maxEntries, maxBytes, ttl)}
}

// signatureKey names a call. A digest of the user's last
// question is part of it, since some servers number each reply's calls from 0.
func signatureKey(tenant, question string, call protocol.ModelToolCall) string {
	return digest(tenant, question, call.ID, call.Name)
}

func (s *signatures) keep(tenant string, history []protocol.ModelMessage, calls []protocol.ModelToolCall) {
	var question string
	for _, call := range calls {
		if call.Signature == "" {
			continue
		}
		for i := len(history) - 1; question == "" && i >= 0; i-- {
			if history[i].Role == protocol.RoleUser {
				question = digest(history[i].Content)
			}
		}
		s.mu.Lock()
		s.kept.add(signatureKey(tenant, question, call), call.Signature, len(call.Signature))
		s.mu.Unlock()
	}
}

func (s *signatures) restore(tenant string, history []protocol.ModelMessage) {
	var question string
	for _, message := range history {
		if message.Role == protocol.RoleUser {
			question = digest(message.Content)
		}
		for i, call := range message.ToolCalls {
			if call.Signature == "" {
				key := signatureKey(tenant, question, call)
				s.mu.Lock()
				message.ToolCalls[i].Signature, _ = s.kept.get(key)
				s.mu.Unlock()
			}
		}
	}
}
