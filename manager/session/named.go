package session

import (
	"context"
	"errors"
	"net/http"
	"regexp"

	"github.com/toolserver/toolserver/internal/auth"
	"github.com/toolserver/toolserver/internal/httpjson"
	"github.com/toolserver/toolserver/internal/store"
	"github.com/toolserver/toolserver/manager/settings"
)

// DefaultName is the session of an MCP client that names none.
const DefaultName = "default"

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)

type nameRecord struct {
	NodeID string `json:"node_id"`
}

func nameKey(tenant, name string) string { return tenant + "/" + name }

func checkName(kind, name string) error {
	if !validName.MatchString(name) {
		return httpjson.Errorf(http.StatusUnprocessableEntity, "a %s's name is up to 64 letters, digits, dots, dashes and underscores, not %.80q", kind, name)
	}
	return nil
}

// ConnectNamed is Connect for the caller's session of that name, which is made
// on first use, and made again after a release.
func (s *Sessions) ConnectNamed(ctx context.Context, caller auth.Caller, name string, waking Waking) (*Link, error) {
	key := nameKey(caller.Tenant, name)
	s.mu.RLock()
	nodeID := s.named[key]
	s.mu.RUnlock()
	if link := s.linkForCalls(IDOf(nodeID)); link != nil {
		return link, nil
	}
	if err := checkName("session", name); err != nil {
		return nil, err
	}
	unlock, err := s.locks.lock(ctx, key)
	if err != nil {
		return nil, err
	}
	defer unlock()
	for {
		nodeID, err := s.resolveName(ctx, caller.Tenant, name, waking != WakeNone)
		if err != nil {
			return nil, unavailable(err)
		}
		link, err := s.Connect(ctx, caller, nodeID, waking)
		if err == nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.named[key] = nodeID
			return link, nil
		}
		record, lookupErr := s.Get(ctx, caller, nodeID)
		switch stale := (Record{Tenant: caller.Tenant, Name: name, NodeID: nodeID}); {
		case errors.As(errors.Join(err, lookupErr), new(UnknownError)):
			if err := s.forgetName(ctx, stale); err != nil {
				return nil, unavailable(err)
			}
		case record.Reason == byDisappears.reason && waking != WakeNone:
			// Its client has no way to release it.
			s.discardNow(record)
			return nil, httpjson.Errorf(http.StatusServiceUnavailable, "the session %s is lost: %s. The next call starts an empty one", name, record.Reason)
		default:
			return nil, err
		}
	}
}

func (s *Sessions) resolveName(ctx context.Context, tenant, name string, create bool) (string, error) {
	key := nameKey(tenant, name)
	known, err := s.names.Get(ctx, key)
	if !errors.Is(err, store.ErrNotFound) {
		return known.NodeID, err
	}
	if !create {
		return "", httpjson.Errorf(http.StatusServiceUnavailable, "the session %s starts with its first call", name)
	}
	record, err := s.create(ctx, Record{Tenant: tenant, Name: name, Profile: settings.DefaultProfile}, "")
	if err != nil {
		return "", err
	}
	step, cancel := s.step()
	defer cancel()
	if known, err = s.names.GetOrCreate(step, key, nameRecord{record.NodeID}); err == nil && known.NodeID != record.NodeID {
		// Another manager was first. After an error it stays: the name may have been stored, and be in use.
		s.discardLater(record)
	}
	return known.NodeID, err
}

func (s *Sessions) forgetName(ctx context.Context, record Record) error {
	return s.names.DeleteIf(ctx, nameKey(record.Tenant, record.Name), func(known nameRecord) bool { return known.NodeID == record.NodeID })
}
