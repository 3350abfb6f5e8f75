// Package egress is the proxy through which sandboxes reach the network.
package egress

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/protocol"
)

const (
	// connectTimeout covers the lookup, the dial and an upstream proxy's answer.
	connectTimeout = 20 * time.Second
	maxHeaderBytes = 256 << 10
)

// Proxy holds what all sessions share.
type Proxy struct {
	operator         layer
	maxConnections   int
	upstreamFor      func(*url.URL) (*url.URL, error)
	upstreamResolves bool
	extraCAs         []byte
	tls              *tls.Config
	keyed            http.RoundTripper

	// The network, which tests replace.
	lookup       func(ctx context.Context, network, host string) ([]netip.Addr, error)
	dial         func(ctx context.Context, network, address string) (net.Conn, error)
	ownAddresses func() ([]netip.Addr, error)
}

// New checks the settings and reads the CA files.
func New(settings Settings) (*Proxy, error) {
	p := &Proxy{
		maxConnections:   settings.MaxConnections,
		upstreamResolves: settings.UpstreamResolves,
		lookup:           net.DefaultResolver.LookupNetIP,
		dial:             (&net.Dialer{Timeout: connectTimeout}).DialContext,
		ownAddresses:     interfaceAddresses,
	}
	rules := Rules{Enabled: &settings.Enabled, Allow: settings.Allow, Deny: settings.Deny, AllowPrivate: settings.AllowPrivate}
	var err error
	if p.operator, err = rules.compile("egress"); err != nil {
		return nil, err
	}
	if p.upstreamFor, err = chooseUpstream(settings); err != nil {
		return nil, err
	}
	if p.extraCAs, p.tls, err = loadCAs(settings.CAFiles); err != nil {
		return nil, fmt.Errorf("egress.ca_files: %w", err)
	}
	p.keyed = p.newKeyedTransport()
	return p, nil
}

// ExtraCAs is the certificates of egress.ca_files as PEM, and nothing else
// that those files hold.
func (p *Proxy) ExtraCAs() []byte { return p.extraCAs }

// Enabled says whether a session with those rules may reach anything.
func (p *Proxy) Enabled(profile Rules, session protocol.EgressRules) bool {
	rules, err := p.policyOf(profile, session)
	return err == nil && rules.checkEnabled() == nil
}

// Gate gives service, or where egress is off a 403 that names the setting. It
// is for the manager's services that carry a node's words out, such as search.
func (p *Proxy) Gate(profile Rules, session protocol.EgressRules, service http.Handler) http.Handler {
	rules, err := p.policyOf(profile, session)
	if err == nil {
		err = rules.checkEnabled()
	}
	if err == nil {
		return service
	}
	return httpjson.Handler(func(*http.Request) (any, error) { return nil, err })
}

func (p *Proxy) policyOf(profile Rules, session protocol.EgressRules) (policy, error) {
	profileLayer, err := profile.compile("the profile's egress")
	if err != nil {
		return nil, err
	}
	sessionLayer, err := sessionRules(session).compile("the session's egress")
	return policy{p.operator, profileLayer, sessionLayer}, err
}

func (p *Proxy) newTransport() *http.Transport {
	return &http.Transport{
		TLSClientConfig:        p.tls.Clone(),
		TLSHandshakeTimeout:    connectTimeout,
		MaxResponseHeaderBytes: maxHeaderBytes,
		MaxIdleConns:           16,
		MaxIdleConnsPerHost:    8,
		IdleConnTimeout:        30 * time.Second,
	}
}
