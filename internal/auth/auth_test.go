package auth

import (
	"encoding/base64"
	"net/http"
	"strings"
	"testing"
)

func TestFind(t *testing.T) {
	keys, err := ParseKeys([]string{"root-key", " Red : red-key ", "", "red:next-key", "blue:with:colon", "root-key"})
	if err != nil {
		t.Fatal(err)
	}
	basic := func(pair string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(pair)) }
	for _, c := range []struct {
		header, value, tenant, key string
		operator                   bool
	}{
		{"Authorization", "Bearer root-key", DefaultTenant, "root-key", true},
		{"Authorization", "bearer  red-key", "red", "red-key", false},
		{"Authorization", "Bearer next-key", "red", "next-key", false},
		{"Authorization", basic("x:with:colon"), "blue", "with:colon", false},
		{"Authorization", basic("red-key:"), "red", "red-key", false},
		{"Authorization", basic("root-key:red-key"), "red", "red-key", false},
		{"Sec-WebSocket-Protocol", "chat, key." + base64.RawURLEncoding.EncodeToString([]byte("red-key")), "red", "red-key", false},
		{header: "Authorization", value: "Bearer RED-KEY"},
		{header: "Authorization", value: "Bearer red:red-key"},
		{header: "Authorization", value: "Bearer "},
		{header: "Authorization", value: basic(":")},
		{header: "Authorization", value: "red-key"},
		{header: "Sec-WebSocket-Protocol", value: "key.!"},
		{header: "Cookie", value: "key=red-key"},
	} {
		r := &http.Request{Header: http.Header{}}
		r.Header.Set(c.header, c.value)
		caller, key, found := keys.Find(r)
		if found != (c.key != "") || key != c.key || caller.Tenant != c.tenant || caller.Operator != c.operator {
			t.Errorf("%s: %s gave %+v, %q, %v", c.header, c.value, caller, key, found)
		}
	}
	ids := map[string]bool{}
	for _, caller := range keys {
		ids[caller.KeyID] = true
	}
	if len(ids) != 4 {
		t.Errorf("four keys have the ids %v", ids)
	}
}

func TestBadEntriesAreNamedByNumber(t *testing.T) {
	for _, entry := range []string{"red:", ":secret", "my team:secret", "../x:secret", "blue:first", "first", "a:secret b:secret", "secret,secret"} {
		_, err := ParseKeys([]string{"red:first", entry})
		if err == nil || !strings.Contains(err.Error(), "entry 2") || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: %v", entry, err)
		}
	}
}

func TestSees(t *testing.T) {
	red := Caller{Tenant: "red"}
	if !red.Sees("red") || red.Sees("blue") || red.Sees("") || !Anyone.Sees("red") {
		t.Error("a tenant sees its own things, and an operator all")
	}
	if nobody := From(t.Context()); nobody.Sees("") || nobody.Sees(DefaultTenant) {
		t.Error("a caller with no key sees something")
	}
	if ctx := With(t.Context(), red, "k"); From(ctx) != red || Key(ctx) != "k" {
		t.Error("the context lost its caller")
	}
}
