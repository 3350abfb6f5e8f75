// Package auth maps API keys to tenants.
package auth

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"unicode"
)

// DefaultTenant owns all that is made with no key, or with an operator's.
const DefaultTenant = "default"

// KeyProtocol starts the WebSocket subprotocol that carries a key, in unpadded
// base64url, since a browser can set no header on a socket.
const KeyProtocol = "key."

// Caller is who sent a request.
type Caller struct {
	Tenant string
	// Operator sees and drives all tenants' things.
	Operator bool
	// KeyID names the key in logs and budgets, and is no secret.
	KeyID string
}

// Anyone is the caller where no key is set.
var Anyone = Caller{Tenant: DefaultTenant, Operator: true, KeyID: "none"}

// Sees reports whether the caller may see and drive what owner owns.
func (c Caller) Sees(owner string) bool { return c.Operator || c.Tenant != "" && c.Tenant == owner }

// Keys holds callers by their keys' hashes, so a lookup's time tells nothing of a key.
type Keys map[[sha256.Size]byte]Caller

var tenantName = regexp.MustCompile(`^[a-z0-9][a-z0-9_.-]{0,62}$`)

// ParseKeys reads entries of the form TENANT:KEY, or a bare KEY for an operator.
func ParseKeys(entries []string) (Keys, error) {
	keys := Keys{}
	for i, entry := range entries {
		key := strings.TrimSpace(entry)
		if key == "" {
			continue
		}
		caller := Caller{Tenant: DefaultTenant, Operator: true}
		if tenant, rest, ok := strings.Cut(key, ":"); ok {
			caller, key = Caller{Tenant: strings.ToLower(strings.TrimSpace(tenant))}, strings.TrimSpace(rest)
		}
		if key == "" || !tenantName.MatchString(caller.Tenant) {
			return nil, fmt.Errorf("api_keys: entry %d is neither KEY nor TENANT:KEY, where a tenant's name has letters, digits, dots, dashes and underscores", i+1)
		}
		if strings.ContainsFunc(key, unicode.IsSpace) || strings.Contains(key, ",") {
			return nil, fmt.Errorf("api_keys: the key of entry %d holds a space or a comma: give each key an entry of its own, with commas between them in TOOLSERVER_API_KEYS", i+1)
		}
		hash := sha256.Sum256([]byte(key))
		caller.KeyID = hex.EncodeToString(hash[:4])
		if earlier, taken := keys[hash]; taken && earlier != caller {
			return nil, fmt.Errorf("api_keys: entry %d has the key of an earlier entry, and another tenant", i+1)
		}
		keys[hash] = caller
	}
	return keys, nil
}

// Find returns the caller whose key the request carries, and that key.
func (k Keys) Find(r *http.Request) (Caller, string, bool) {
	for _, key := range Offered(r) {
		if caller, ok := k[sha256.Sum256([]byte(key))]; ok {
			return caller, key, true
		}
	}
	return Caller{}, "", false
}

// Offered lists what a request offers as its key, the likeliest first.
func Offered(r *http.Request) []string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return []string{strings.TrimSpace(token)}
	}
	if user, password, ok := r.BasicAuth(); ok {
		return []string{password, user}
	}
	for protocol := range strings.SplitSeq(r.Header.Get("Sec-WebSocket-Protocol"), ",") {
		if encoded, ok := strings.CutPrefix(strings.TrimSpace(protocol), KeyProtocol); ok {
			if key, err := base64.RawURLEncoding.DecodeString(encoded); err == nil {
				return []string{string(key)}
			}
		}
	}
	return nil
}

type contextKey struct{}

type identity struct {
	caller Caller
	key    string
}

// With records who is calling, and with which key.
func With(ctx context.Context, caller Caller, key string) context.Context {
	return context.WithValue(ctx, contextKey{}, identity{caller, key})
}

// From returns the caller. On a public route with no valid key, that is the
// zero Caller, who sees nothing.
func From(ctx context.Context) Caller {
	known, _ := ctx.Value(contextKey{}).(identity)
	return known.caller
}

// Key returns the caller's key, for passing on to another service.
func Key(ctx context.Context) string {
	known, _ := ctx.Value(contextKey{}).(identity)
	return known.key
}
